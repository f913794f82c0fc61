// What a request to the platform rejects with.
"use strict";

/**
 * The platform has refused a request, or has not answered it.
 *
 * `status` is the HTTP status. It is 0 if there was no answer, and then `code` is `unreachable` if nothing was sent,
 * or `no_response` if the request may have taken effect.
 */
class FissileError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   * @param {string} code
   * @param {ErrorOptions} [options]
   */
  constructor(message, status, code, options) {
    super(message, options);
    this.name = new.target.name;
    this.status = status;
    this.code = code;
  }
}

/** A key doesn't have the version that a write expected. */
class VersionConflict extends FissileError {}

module.exports = { FissileError, VersionConflict };
