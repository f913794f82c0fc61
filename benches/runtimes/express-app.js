// An Express application. It listens on RUNTIME_SOCKET when it runs by itself, and on a port in the runtime.
"use strict";

const app = require("express")();

app.get("/", (_request, response) => response.send("Hello, world!\n"));
app.listen(require.main === module ? process.env.RUNTIME_SOCKET : 3000);
