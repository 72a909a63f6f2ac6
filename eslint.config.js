import { join } from "node:path";

import js from "@eslint/js";
import { defineConfig, globalIgnores, includeIgnoreFile } from "eslint/config";
import globals from "globals";

import uncheckedPaths from "./.ci/unchecked-javascript.json" with { type: "json" };

export default defineConfig([
  includeIgnoreFile(join(import.meta.dirname, ".gitignore")),
  globalIgnores(uncheckedPaths),
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-new-func": "error",
      "no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  // Leaflet is loaded as a classic script, and defines the global `L`.
  { files: ["app/**", "tests/**", "web/**"], languageOptions: { globals: { ...globals.browser, L: "readonly" } } },
  { ignores: ["app/**", "web/**"], languageOptions: { globals: globals.nodeBuiltin } },
]);
