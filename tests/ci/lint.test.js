import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempDisposableSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";

const ROOT = join(import.meta.dirname, "../..");
const SCRIPTS = "web/wiltwatch_web/static/js";
// dom.js is in unchecked-javascript.json. This version violates both the linter and the type checker.
const UNCHECKED_FILE = { [`${SCRIPTS}/dom.js`]: "export var byId = (id) => document.getElementById(id);\n" };

/** Run `npm run lint` on a project that has this repository's configuration and only `sourcesByPath`. */
function runLint(sourcesByPath) {
  using directory = mkdtempDisposableSync(join(tmpdir(), "wiltwatch-lint-"));
  for (const name of [".ci", ".gitignore", "eslint.config.js", "package.json", "tsconfig.json"]) {
    cpSync(join(ROOT, name), join(directory.path, name), { recursive: true });
  }
  symlinkSync(join(ROOT, "node_modules"), join(directory.path, "node_modules"), "junction");
  for (const [path, source] of Object.entries({ ...UNCHECKED_FILE, ...sourcesByPath })) {
    mkdirSync(dirname(join(directory.path, path)), { recursive: true });
    writeFileSync(join(directory.path, path), source);
  }
  return spawnSync("npm run lint", { cwd: directory.path, shell: true, encoding: "utf8" });
}

test("lint accepts a typed file that imports an unchecked file, and an untyped test", () => {
  const { status, stdout } = runLint({
    [`${SCRIPTS}/added.js`]: 'import { byId } from "./dom.js";\nbyId("map")?.focus();\nL.map("map");\n',
    "tests/added.test.js": "export const double = (value) => value * 2;\n",
  });
  assert.equal(status, 0, stdout);
});

test("lint reports a type error in a new file, and none in the unchecked file that it imports", () => {
  const { status, stdout } = runLint({
    [`${SCRIPTS}/added.js`]: 'import { byId } from "./dom.js";\nbyId("map")?.missingMethod();\n',
  });
  assert.equal(status, 1);
  assert.match(stdout, /added\.js\(2,14\): error TS2339/);
  assert.doesNotMatch(stdout, /dom\.js/);
});

test("lint reports rule violations in a new source file and in a new test", () => {
  const { status, stdout } = runLint({
    [`${SCRIPTS}/added.js`]: "process.exit();\n",
    "tests/added.test.js": "const unused = 1;\n",
  });
  assert.equal(status, 1);
  assert.match(stdout, /'process' is not defined/);
  assert.match(stdout, /'unused' is assigned a value but never used/);
});
