// A place for a Unix socket that is for this process alone.
"use strict";

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

/** Makes a folder that only this user can enter, if any place is writable. */
function privateFolder() {
  for (const parent of [os.tmpdir(), "/tmp", "/dev/shm"]) {
    try {
      // A socket's path has room for about 100 bytes.
      if (parent.length < 70) return fs.mkdtempSync(path.join(parent, "fissile-"));
    } catch {
      // A container's file system may be read-only.
    }
  }
  return undefined;
}

module.exports = { privateFolder };
