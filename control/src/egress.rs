//! The flags that limit where the platform connects on its users' behalf.

use fissile_egress::{EgressRules, IpNet, parse_range};

/// The addresses that packages' URLs, triggers' brokers and access policies' URLs may have.
#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
pub struct EgressOptions {
    /// Let the URLs and brokers that users name be only in these addresses and CIDR ranges [default: all but
    /// link-local ones]
    #[arg(long, value_name = "RANGE,...", env = "FISSILE_EGRESS_ALLOW")]
    #[arg(value_delimiter = ',', value_parser = parse_range)]
    pub egress_allow: Vec<IpNet>,
    /// Keep them out of these. The narrowest range of the two lists decides
    #[arg(long, value_name = "RANGE,...", env = "FISSILE_EGRESS_DENY")]
    #[arg(value_delimiter = ',', value_parser = parse_range)]
    pub egress_deny: Vec<IpNet>,
}

impl EgressOptions {
    pub(crate) fn rules(&self) -> EgressRules {
        EgressRules { allow: self.egress_allow.clone(), deny: self.egress_deny.clone() }
    }
}
