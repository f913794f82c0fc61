//! What Fissile's processes say to each other: the feed and request signing.
