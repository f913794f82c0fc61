// An Express application. With `--socket` it listens on RUNTIME_SOCKET, and otherwise on a port, as in the runtime.
"use strict";

const app = require("express")();

app.get("/", (_request, response) => response.send("Hello, world!\n"));
app.listen(process.argv.includes("--socket") ? process.env.RUNTIME_SOCKET : 3000);
