mod functions;
mod objects;
mod offline;
mod sources;
mod specs;
