/**
 * Run `tsc --checkJs` on the browser code, and omit the type errors of the files in unchecked-javascript.json.
 *
 * The `exclude` option of tsconfig.json cannot do this: tsc checks an excluded file once another file imports it.
 */
import { spawnSync } from "node:child_process";

import uncheckedPaths from "./unchecked-javascript.json" with { type: "json" };

/**
 * Syntax errors (TS1000 to TS1999) are never omitted, because tsc checks no types after it has found one.
 *
 * @param {string} diagnostic One diagnostic, as in `path(line,column): error TS2322: message`.
 * @returns {boolean}
 */
function isOmitted(diagnostic) {
  const match = /^(.+?)\(\d+,\d+\): error TS(\d+):/.exec(diagnostic);
  return match !== null && uncheckedPaths.includes(match[1]) && Number(match[2]) >= 2000;
}

const { status, stdout, stderr } = spawnSync("tsc --checkJs --pretty false", { shell: true, encoding: "utf8" });
// The continuation lines of a diagnostic are indented.
const diagnostics = stdout.split(/^(?=\S)/m).filter(Boolean);
const reportedDiagnostics = diagnostics.filter((diagnostic) => !isOmitted(diagnostic));
const hasCrashed = status !== 0 && (stderr !== "" || diagnostics.length === 0);

process.stdout.write(reportedDiagnostics.join(""));
process.stderr.write(stderr);
process.exitCode = reportedDiagnostics.length > 0 || hasCrashed ? 1 : 0;
