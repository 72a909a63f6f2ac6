/** Work orders with their trees, as stored on the phone. */
import { get, getAll } from "../api.js";
import { page } from "../page.js";
import { buildViewerRange, readStore, writeStores } from "./database.js";
import { deleteRecords, isFullySent, listOwnRecords } from "./record-store.js";

/** @import {Order} from "./types.js" */

/** @returns {Promise<Order[]>} */
export function listStoredOrders() {
  return readStore("orders", (store) => store.getAll(buildViewerRange(page.viewer.key)));
}

/**
 * Replace the stored orders with the open ones. Office staff see every crew's, so they store only those that they open.
 * @param {number | null} selectedOrderId
 */
export async function refreshOrders(selectedOrderId) {
  const records = await listOwnRecords();
  const storedIds = (await listStoredOrders()).map((order) => order.id);
  /** @type {Order[]} */
  const orders = (await getAll("/work-orders")).filter(
    ({ id, closed_at }) =>
      !closed_at && (page.viewer.role === "crew" || id === selectedOrderId || storedIds.includes(id)),
  );
  for (const order of orders) {
    const url = `/work-orders/${order.id}`;
    const [trees, { tiles }] = await Promise.all([getAll(`${url}/trees`), get(`${url}/tiles`)]);
    const appliedRecordIds = records.filter((record) => record.isAccepted).map((record) => record.body.id);
    await writeStores(["orders"], (store) =>
      store.put({ ...order, trees, tiles, appliedRecordIds }, [page.viewer.key, order.id]),
    );
  }
  const openIds = new Set(orders.map((order) => order.id));
  await writeStores(["orders"], (store) => {
    for (const id of storedIds) if (!openIds.has(id)) store.delete([page.viewer.key, id]);
  });
  await deleteRecords(records.filter((record) => isFullySent(record) && !openIds.has(record.orderId)));
}

export function deleteStoredOrders() {
  return writeStores(["orders"], (store) => store.clear());
}
