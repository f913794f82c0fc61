// A notebook: a static page, a JSON API and a stream of new notes.
"use strict";

const express = require("express");
const notes = require("./routes/notes");

const app = express();
app.use(express.json());
app.use(express.static("public"));
app.use("/notes", notes);
app.get("/home", (_request, response) => response.redirect("/"));

const port = process.env.PORT || 3000;
app.listen(port, () => console.log(`Listening on port ${port}`));
