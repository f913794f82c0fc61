//! Why a request has no route.

use crate::shared::function_name::FunctionName;

/// Why a request has no route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Miss {
    /// No route has this hostname and path, or the request aims at the API that loads a runtime's code.
    #[error("404 page not found")]
    NotFound,
    /// Routes have this hostname and path, but none has this method.
    #[error("405 method not allowed")]
    MethodNotAllowed,
}

impl Miss {
    /// The status to answer with. The body is this error's text and a newline.
    pub fn status(self) -> http::StatusCode {
        match self {
            Self::NotFound => http::StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => http::StatusCode::METHOD_NOT_ALLOWED,
        }
    }
}

/// Why [`Router::route_in_namespace`](crate::Router::route_in_namespace) has found no function.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameMiss {
    /// The path doesn't start with this namespace.
    #[error("only the functions of the namespace {0} can be called, at /fission-function/{0}/<function>")]
    OutsideNamespace(String),
    /// The namespace has nothing by this name.
    #[error("there is no function, alias or version {:?} in the namespace {}", .0.name(), .0.namespace())]
    NoFunction(FunctionName),
    /// The request aims at the API that loads a runtime's code.
    #[error("this path controls the function's runtime, and can't be called")]
    RuntimeApi,
}
