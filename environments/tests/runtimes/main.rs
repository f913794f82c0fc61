//! Installs the real runtimes and drives them over sockets. Needs Python, Node.js and, the first
//! time, their package registries.

mod binary;
mod builds;
mod children;
mod fissile_module;
mod go;
mod http;
mod install;
mod limits;
mod load_headers;
mod node;
mod node_apps;
mod node_calls;
mod node_listen;
mod node_main;
mod node_mounts;
mod node_scripts;
mod protocol;
mod python;
mod python_apps;
mod python_asgi;
mod python_entry_points;
mod python_fastapi;
mod python_platform;
mod python_stops;
mod server;
mod stock;
mod support;
mod variables;
mod websocket;
mod workers;
