// The application that the runtime warms up with while it waits in the pool.
"use strict";

const app = require("express")();

app.use((request, response) => {
  request.resume();
  response.json({ path: request.path });
});

module.exports = app;
