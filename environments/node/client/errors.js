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

/** A workflow's run has failed, timed out or been cancelled. `cause` is the JSON value that came with its error. */
class RunFailed extends Error {
  /** @param {{id: string, phase: string, errorType?: string, cause?: unknown}} run */
  constructor({ id, phase, errorType, cause }) {
    super(`the run ${id} has ended as ${phase}${errorType ? `, with ${errorType}` : ""}`, { cause });
    this.name = "RunFailed";
    this.id = id;
    this.phase = phase;
    this.errorType = errorType;
  }
}

module.exports = { FissileError, RunFailed, VersionConflict };
