//! Marks a request as one function's call to another.

use http::{HeaderName, request::Parts};

use super::request_id::RequestId;
use crate::shared::{
    function_name::FunctionName,
    reserved::{self, AllowedSender},
};

/// In a request's extensions, the function that has sent it.
#[derive(Clone, Debug)]
pub(super) struct CallingFunction(pub(super) FunctionName);

/// Says that a request for the [internal route](crate::Router::route_in_namespace) comes from a function,
/// which you have authenticated. The callee finds its name in `X-Fissile-Caller`.
///
/// The internal route believes the headers of triggers. A function is no trigger, so those are removed
/// here, with the headers that only the router may set.
pub fn set_calling_function(request: &mut Parts, caller: FunctionName) {
    let forged: Vec<_> = request.headers.keys().filter(|name| is_forged(name)).cloned().collect();
    for name in forged {
        request.headers.remove(name);
    }
    request.extensions.insert(CallingFunction(caller));
}

fn is_forged(name: &HeaderName) -> bool {
    let sender = reserved::allowed_sender(name.as_str());
    name != RequestId::HEADER && matches!(sender, Some(AllowedSender::Router | AllowedSender::Trigger))
}
