//! Limits each caller's rate, by the generic cell rate algorithm.
//!
//! Each request puts off, by one interval, the time at which its caller has its whole burst again. A caller
//! for whom that time is too far off is refused. One for whom it has passed needs no memory.

use std::{
    hash::{BuildHasher, RandomState},
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use super::{
    denial::Denial,
    expiring_map::{Expiring, ExpiringMap},
    spec::RateLimit,
};
use crate::shared::identity::Identity;

/// Past this many, the callers who are nearest to their whole burst are given it early.
const MAX_CALLERS: usize = 100_000;
const BYTES_PER_CALLER: usize = 32;
/// One IPv6 machine usually has a whole /64 to pick addresses from.
const IPV6_NETWORK_MASK: u128 = u128::MAX << 64;

pub(super) struct RateLimiter {
    pub(super) limit: RateLimit,
    interval_nanos: u64,
    /// How far off a caller's [`FullBurstAt`] may be, for it to have one more request.
    tolerance_nanos: u64,
    /// It is keyed, so that nobody can choose a name that is counted as somebody else's.
    hasher: RandomState,
    callers: ExpiringMap<FullBurstAt>,
}

#[derive(Clone, Copy, Hash)]
pub(super) enum RateKey<'a> {
    Identity {
        method: &'a str,
        subject: &'a str,
    },
    /// Callers whose address is unknown are counted together.
    Network(Option<IpAddr>),
}

struct FullBurstAt(u64);

impl Expiring for FullBurstAt {
    fn expires_at(&self) -> u64 {
        self.0
    }

    fn bytes(&self) -> usize {
        BYTES_PER_CALLER
    }
}

impl<'a> RateKey<'a> {
    pub(super) fn of_identity(identity: &'a Identity) -> Self {
        Self::Identity { method: identity.method(), subject: identity.subject() }
    }

    pub(super) fn of_address(address: Option<IpAddr>) -> Self {
        Self::Network(address.map(|address| match address {
            IpAddr::V4(_) => address,
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & IPV6_NETWORK_MASK).into(),
        }))
    }
}

impl RateLimiter {
    pub(super) fn new(limit: RateLimit) -> Self {
        let interval = limit.period / limit.requests.max(1);
        let interval_nanos = u64::try_from(interval.as_nanos()).unwrap_or(u64::MAX);
        Self {
            limit,
            interval_nanos,
            tolerance_nanos: interval_nanos.saturating_mul(limit.burst.saturating_sub(1).into()),
            hasher: RandomState::new(),
            callers: ExpiringMap::new(MAX_CALLERS * BYTES_PER_CALLER),
        }
    }

    /// Counts a request, unless it is over the limit.
    pub(super) fn take(&self, key: RateKey<'_>, now: u64) -> Result<(), Denial> {
        let hash = self.hasher.hash_one(key);
        let mut shard = self.callers.shard_of(hash);
        match shard.get_mut(hash) {
            Some(full_burst_at) => {
                self.check(full_burst_at, now)?;
                full_burst_at.0 = full_burst_at.0.max(now).saturating_add(self.interval_nanos);
            }
            None => shard.insert(hash, FullBurstAt(now.saturating_add(self.interval_nanos)), now),
        }
        Ok(())
    }

    /// Says whether a request would be over the limit, and doesn't count it.
    pub(super) fn peek(&self, key: RateKey<'_>, now: u64) -> Result<(), Denial> {
        let hash = self.hasher.hash_one(key);
        match self.callers.shard_of(hash).get_mut(hash) {
            Some(full_burst_at) => self.check(full_burst_at, now),
            None => Ok(()),
        }
    }

    fn check(&self, full_burst_at: &FullBurstAt, now: u64) -> Result<(), Denial> {
        let wait = full_burst_at.0.saturating_sub(now).saturating_sub(self.tolerance_nanos);
        if wait == 0 { Ok(()) } else { Err(Denial::RateLimited(Duration::from_nanos(wait))) }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn address(number: u32) -> RateKey<'static> {
        RateKey::of_address(Some(Ipv4Addr::from_bits(number).into()))
    }

    #[test]
    fn a_million_callers_take_bounded_memory_and_free_no_heavy_one() {
        let limiter = RateLimiter::new(RateLimit::new(3, Duration::from_secs(60)));
        let heavy = address(0);
        for _ in 0..3 {
            limiter.take(heavy, 0).unwrap();
        }
        for number in 1..=1_000_000 {
            limiter.take(address(number), SECOND).unwrap();
        }
        assert!((MAX_CALLERS / 4..=MAX_CALLERS).contains(&limiter.callers.len()));
        assert!(limiter.take(heavy, SECOND).is_err());
    }

    #[test]
    fn callers_who_have_their_whole_burst_are_forgotten() {
        let limiter = RateLimiter::new(RateLimit::new(1, Duration::from_secs(1)));
        for number in 0..50_000 {
            limiter.take(address(number), u64::from(number) * SECOND).unwrap();
        }
        assert!(limiter.callers.len() < 2500, "{}", limiter.callers.len());
    }
}
