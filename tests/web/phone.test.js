import assert from "node:assert/strict";
import { test } from "node:test";

import { computeCourse } from "../../web/wiltwatch_web/static/js/phone/geodesy.js";
import { applyRecords, findUndoableRecord } from "../../web/wiltwatch_web/static/js/phone/tree-states.js";

// Origin, target, bearing in degrees and distance in metres, from `pyproj.Geod(ellps="WGS84").fwd`.
const GEODESICS = [
  [{ lon: 120.5, lat: 36.2 }, { lon: 120.5, lat: 36.200072096 }, 0, 8],
  [{ lon: 120.5, lat: 36.2 }, { lon: 120.501965555, lat: 36.198406866 }, 135, 250],
  [{ lon: -8.6, lat: 40.2 }, { lon: -8.658715631, lat: 40.200770982 }, 271, 5000],
  [{ lon: 179.9999, lat: -17 }, { lon: -179.999545105, lat: -16.999905855 }, 80, 60],
  [{ lon: 25, lat: 65 }, { lon: 24.991303351, lat: 64.989885786 }, 200, 1200],
];

const TREE = { id: 7, task: "fell", state: "pending" };

function createRecord(id, finding, { withdraws, ...fields } = {}) {
  return {
    orderId: 1,
    tree: TREE,
    finding,
    body: { id, withdraws },
    isAccepted: false,
    refusal: null,
    ...fields,
  };
}

function computeState(records, appliedRecordIds = []) {
  return applyRecords({ id: 1, trees: [TREE], appliedRecordIds }, records)[0].state;
}

test("computeCourse matches pyproj", () => {
  for (const [origin, target, expectedBearing, expectedDistanceM] of GEODESICS) {
    const { bearingDegrees, distanceM } = computeCourse(origin, target);
    assert.ok(Math.abs(distanceM - expectedDistanceM) < 0.01, `distanceM is ${distanceM}`);
    assert.ok(Math.abs(bearingDegrees - expectedBearing) < 0.05, `bearingDegrees is ${bearingDegrees}`);
  }
});

test("applyRecords keeps a record until the server's list includes it", () => {
  const records = [createRecord("a", "felled", { isAccepted: true })];
  assert.equal(computeState(records), "felled");
  assert.equal(computeState(records, ["a"]), "pending");
});

test("applyRecords ignores refused records and other orders, but not a refused photo", () => {
  assert.equal(computeState([createRecord("a", "felled", { refusal: "No" })]), "pending");
  assert.equal(computeState([createRecord("a", "felled", { orderId: 2 })]), "pending");
  assert.equal(computeState([createRecord("a", "felled", { refusal: "No", isAccepted: true })]), "felled");
});

test("applyRecords completes only a check with pine wilt", () => {
  assert.equal(computeState([createRecord("a", "pine_wilt")]), "pending");
  assert.equal(
    computeState([createRecord("a", "pine_wilt", { tree: { ...TREE, task: "check" } })]),
    "pine_wilt",
  );
});

test("a withdrawal restores the previous state and exposes the previous record to undo", () => {
  const tree = { ...TREE, state: "not_found" };
  const records = [
    createRecord("a", "not_found"),
    createRecord("b", "felled", { tree }),
    createRecord("c", "cleared", { tree, withdraws: "b" }),
  ];
  assert.equal(computeState(records), "not_found");
  assert.equal(findUndoableRecord(1, TREE.id, records), records[0]);
});
