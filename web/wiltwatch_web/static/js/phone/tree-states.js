/** The state of an order's trees, including the records that the server's list does not yet reflect. */

/** @import {Order, OrderTree, StoredRecord} from "./types.js" */

/**
 * @param {StoredRecord[]} records
 * @returns {StoredRecord[]} Without those whose body the server refused, and without their withdrawals.
 */
function omitRefusedRecords(records) {
  const refusedIds = new Set(
    records.filter((record) => record.refusal && !record.isAccepted).map(({ body }) => body.id),
  );
  return records.filter(({ body }) => !refusedIds.has(body.id) && !refusedIds.has(body.withdraws ?? ""));
}

/**
 * @param {Order} order
 * @param {StoredRecord[]} records Oldest first.
 * @returns {OrderTree[]}
 */
export function applyRecords(order, records) {
  const appliedIds = new Set(order.appliedRecordIds);
  const states = new Map(order.trees.map((tree) => [tree.id, tree.state]));
  for (const { orderId, tree, finding, body } of omitRefusedRecords(records)) {
    if (orderId !== order.id || !tree || finding === "new_tree" || appliedIds.has(body.id)) continue;
    if (finding === "cleared") states.set(tree.id, tree.state);
    // Pine wilt completes a check. A tree that is to be felled still has to be.
    else if (finding === "pine_wilt" && tree.task !== "check") states.set(tree.id, "pending");
    else states.set(tree.id, finding);
  }
  return order.trees.map((tree) => ({ ...tree, state: states.get(tree.id) ?? tree.state }));
}

/**
 * @param {number} orderId
 * @param {number} treeId
 * @param {StoredRecord[]} records Oldest first.
 * @returns {StoredRecord | undefined} The tree's latest finding that is neither refused nor withdrawn.
 */
export function findUndoableRecord(orderId, treeId, records) {
  const treeRecords = omitRefusedRecords(records).filter(
    (record) => record.orderId === orderId && record.tree?.id === treeId,
  );
  const withdrawnIds = new Set(treeRecords.map(({ body }) => body.withdraws));
  return treeRecords.findLast(({ finding, body }) => finding !== "cleared" && !withdrawnIds.has(body.id));
}
