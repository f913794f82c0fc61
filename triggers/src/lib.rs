//! Event sources that call functions: timers, message queues and Kubernetes watches.
