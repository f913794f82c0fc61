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
    /// The dead letters of this topic trigger. Redriven ones run one at a time and in order.
    TopicTrigger(String),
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
            Self::TopicTrigger(name) => format!("mqtrigger/{name}"),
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
            "mqtrigger" => Some(Self::TopicTrigger(name.into())),
            "publication" => {
                let (queue_type, topic) = name.split_once('/')?;
                Some(Self::Publication { queue_type: queue_type.into(), topic: topic.into() })
            }
            _ => None,
        }
    }

    /// The lane of a function that may be named with an alias or a version.
    pub(super) fn of_function(qualified_name: &str) -> Self {
        Self::Function(split_qualifier(qualified_name).0.to_owned())
    }

    /// Whether a call must end before the next one starts, even while it waits to be tried again.
    pub fn is_ordered(&self) -> bool {
        matches!(self, Self::Timer(_) | Self::Watch(_) | Self::TopicTrigger(_))
    }
}

/// Splits `function:qualifier`.
pub(super) fn split_qualifier(name: &str) -> (&str, Option<&str>) {
    name.split_once(':').map_or((name, None), |(function, qualifier)| (function, Some(qualifier)))
}

/// A queue's kind, such as `function`, and the rest of its name.
pub(super) fn kind_and_name(queue: &Name) -> (&str, &str) {
    queue.name().split_once('/').unwrap_or(("", queue.name()))
}
