//! The queues that calls wait in.

use fissile_durable::Name;

/// One queue of a namespace. No lane waits for another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lane {
    /// The asynchronous calls of this function, and of all its versions.
    Function(String),
    /// The ticks of this timer, one at a time and in order.
    Timer(String),
    /// The events of this watch trigger, one at a time and in order.
    Watch(String),
    /// Events that are still to be published to one topic.
    Publication {
        /// The topic's `messageQueueType`.
        queue_type: String,
        /// Its name.
        topic: String,
    },
}

impl Lane {
    /// The lane's queue in the store. These names are part of the durable format.
    pub fn queue(&self, namespace: &str) -> Name {
        let name = match self {
            Self::Function(name) => format!("function/{name}"),
            Self::Timer(name) => format!("timer/{name}"),
            Self::Watch(name) => format!("watch/{name}"),
            Self::Publication { queue_type, topic } => format!("publication/{queue_type}/{topic}"),
        };
        Name::new(namespace, &name)
    }

    /// The inverse of [`queue`](Self::queue). It is `None` for a queue that is not a lane.
    pub fn of(queue: &Name) -> Option<Self> {
        let (kind, name) = queue.name().split_once('/')?;
        match kind {
            "function" => Some(Self::Function(name.into())),
            "timer" => Some(Self::Timer(name.into())),
            "watch" => Some(Self::Watch(name.into())),
            "publication" => {
                let (queue_type, topic) = name.split_once('/')?;
                Some(Self::Publication { queue_type: queue_type.into(), topic: topic.into() })
            }
            _ => None,
        }
    }

    /// Whether a call must end before the next one starts, even while it waits to be tried again.
    pub fn is_ordered(&self) -> bool {
        matches!(self, Self::Timer(_) | Self::Watch(_))
    }
}
