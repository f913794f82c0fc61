//! A request's sticky key, and the choices that are made by it.
//!
//! All routers must choose alike, also while they run different releases, so these hashes never change.

use std::num::NonZeroU64;

use http::request::Parts;
use percent_encoding::percent_decode_str;

use crate::shared::spec::Sticky;

const FNV_OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0100_0000_01b3;

/// The hash of a key. It is never 0, so that an `Option` of it fits in a word.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StickyKey(NonZeroU64);

impl StickyKey {
    /// `None` if the request's key is absent or empty.
    pub(super) fn of(request: &Parts, source: &Sticky) -> Option<Self> {
        let key_hash = match source {
            Sticky::Header(name) => {
                let value = request.headers.get(name).filter(|value| !value.is_empty())?;
                hash(value.as_bytes().iter().copied())
            }
            Sticky::QueryParameter(name) => {
                let value = query_value(request.uri.query()?, name).filter(|value| !value.is_empty())?;
                hash(form_decode(value))
            }
        };
        Some(Self(NonZeroU64::new(key_hash).unwrap_or(NonZeroU64::MIN)))
    }

    /// Rendezvous hashing: a key prefers the endpoint with the highest score.
    pub(super) fn score(self, endpoint_id_hash: u64) -> u64 {
        mix(self.0.get() ^ endpoint_id_hash)
    }

    /// A point below `total_weight`. It is the same fraction of any total, so while a canary's weight grows,
    /// keys move only towards it.
    pub(super) fn point_below(self, total_weight: u64) -> u64 {
        let scaled = u128::from(self.0.get()) * u128::from(total_weight);
        (scaled >> u64::BITS) as u64
    }
}

/// FNV-1a, whose high bits would differ too little between similar short texts without the mixing.
pub(super) fn hash(bytes: impl Iterator<Item = u8>) -> u64 {
    mix(bytes.fold(FNV_OFFSET_BASIS, |state, byte| (state ^ u64::from(byte)).wrapping_mul(FNV_PRIME)))
}

/// SplitMix64's finalizer.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The first value of a parameter, still encoded.
fn query_value<'a>(query: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let (_, value) = pairs.find(|(encoded_name, _)| form_decode(encoded_name).eq(name.bytes()))?;
    Some(value)
}

/// Decodes escapes, and `+` as a space, without allocating.
fn form_decode(text: &str) -> impl Iterator<Item = u8> {
    text.split('+').enumerate().flat_map(|(index, piece)| {
        let space = (index > 0).then_some(b' ');
        space.into_iter().chain(percent_decode_str(piece))
    })
}
