/** The crew's page: holds what is selected, and connects its parts. */
import "../click-guard.js";
import { renewToken } from "../api.js";
import { fill, h } from "../dom.js";
import { formatNumber, gettext } from "../i18n.js";
import { ask, showProblem } from "../messages.js";
import { page } from "../page.js";
import { computeTreeCourse, formatSubject, getElement, setText } from "../phone/elements.js";
import { deleteCaches, isOfflineSupported } from "../phone/offline-cache.js";
import { OrderMap } from "../phone/order-map.js";
import { deleteStoredOrders, listStoredOrders } from "../phone/order-store.js";
import {
  getCurrentPosition,
  isPositionDenied,
  positionEvents,
  startPositionWatch,
} from "../phone/position.js";
import { formEvents, openRecordForm, restoreDraft } from "../phone/record-form.js";
import { renderRecordList } from "../phone/record-list.js";
import { addRecord, isOwnRecord, listAllRecords, recordEvents } from "../phone/record-store.js";
import { formatError, renderStatus } from "../phone/status.js";
import { startSynchronization, syncEvents, syncStatus, synchronizeNow } from "../phone/synchronizer.js";
import { renderTreeList } from "../phone/tree-list.js";
import { renderTreePanel } from "../phone/tree-panel.js";
import { applyRecords, findUndoableRecord } from "../phone/tree-states.js";

/** @import {Finding, Order, OrderTree, StoredRecord} from "../phone/types.js" */

const SELECTED_ORDER_KEY = `wiltwatch.phone.${page.viewer.key}.order`;
// Beyond this distance, a map that included the phone would be too small to show the crown.
const MAX_FITTED_DISTANCE_M = 300;

const orderSelect = getElement("order-select", HTMLSelectElement);
const searchInput = getElement("tree-search", HTMLInputElement);
const recordsDialog = getElement("records-dialog", HTMLDialogElement);
const map = new OrderMap(selectTree);

let requestedOrderId = Number(
  new URLSearchParams(location.search).get("order") ?? localStorage.getItem(SELECTED_ORDER_KEY),
);
/** @type {Order | undefined} */
let order;
/** @type {OrderTree[]} */
let trees = [];
/** @type {StoredRecord[]} */
let allRecords = [];
/** @type {number | null} */
let selectedTreeId = null;

const getSelectedTree = () => trees.find((tree) => tree.id === selectedTreeId);
const getUndoableRecord = () =>
  findUndoableRecord(order?.id ?? 0, selectedTreeId ?? 0, allRecords.filter(isOwnRecord));

/** Render what depends on the phone's position. */
function renderNavigation() {
  const position = getCurrentPosition();
  const tree = getSelectedTree();
  let positionText = isPositionDenied
    ? gettext("Allow location in the browser")
    : gettext("Finding your position…");
  if (position)
    positionText = gettext("Your position: ±%(metres)s m", { metres: formatNumber(position.accuracy_m) });
  setText("locate", isSecureContext ? positionText : "");
  map.showPosition(position);
  getElement("tree-panel").hidden = !tree;
  getElement("list-panel").hidden = Boolean(tree);
  if (order && tree) renderTreePanel(order, tree, position, getUndoableRecord());
  else if (order) renderTreeList(order, trees, position, selectTree);
}

function renderSyncStatus() {
  renderStatus(Boolean(order), allRecords);
  getElement("no-orders").hidden =
    Boolean(order) || syncStatus.isDownloading || Boolean(syncStatus.downloadError);
}

function renderPage() {
  const records = allRecords.filter(isOwnRecord);
  trees = order ? applyRecords(order, records) : [];
  const assignedTrees = trees.filter((tree) => tree.state !== "cancelled");
  const doneCount = assignedTrees.filter((tree) => tree.state !== "pending").length;
  const counts = { done: formatNumber(doneCount), total: formatNumber(assignedTrees.length) };
  setText("order-progress", gettext("%(done)s of %(total)s done", counts));
  map.showTrees(trees, selectedTreeId);
  renderNavigation();
  renderSyncStatus();
  if (recordsDialog.open) renderRecordList(records);
}

async function loadRecords() {
  allRecords = await listAllRecords();
  renderPage();
}

async function loadOrders() {
  const orders = await listStoredOrders();
  const previousOrderId = order?.id;
  order =
    orders.find(({ id }) => id === requestedOrderId) ??
    orders.find(({ id }) => id === previousOrderId) ??
    orders[0];
  const createOption = (/** @type {Order} */ { id, survey_name }) =>
    h(
      "option",
      { value: id, selected: id === order?.id },
      `${gettext("Order %(id)s", { id })} · ${survey_name}`,
    );
  fill(orderSelect, orders.map(createOption));
  for (const id of ["order-select", "order-view", "new-tree"]) getElement(id).hidden = !order;
  if (order) {
    localStorage.setItem(SELECTED_ORDER_KEY, String(order.id));
    const dueText = order.due_on && gettext("Due %(date)s", { date: order.due_on });
    setText("order-note", [dueText, order.note].filter(Boolean).join(" · "));
    if (order.id !== previousOrderId) {
      selectedTreeId = null;
      map.fitPoints(order.trees);
    }
    map.showImagery(order);
  }
  await loadRecords();
}

/** @param {number | null} treeId */
function selectTree(treeId) {
  selectedTreeId = treeId;
  searchInput.value = "";
  renderPage();
  const [tree, position] = [getSelectedTree(), getCurrentPosition()];
  if (tree) {
    const isNear = (computeTreeCourse(position, tree)?.distanceM ?? Infinity) <= MAX_FITTED_DISTANCE_M;
    map.fitPoints(position && isNear ? [tree, position] : [tree]);
  }
  getElement("panels").scrollTop = 0;
  getElement(tree ? "tree-title" : "order-progress").focus({ preventScroll: true });
}

async function undoLatestRecord() {
  const record = getUndoableRecord();
  const explanation = gettext("The office will see that this record was withdrawn.");
  if (!record || !(await ask(formatSubject(record), explanation, gettext("Withdraw")))) return;
  await addRecord(
    { orderId: record.orderId, tree: record.tree, finding: "cleared" },
    { withdraws: record.body.id },
  );
}

/** @param {SubmitEvent} event */
async function signOut(event) {
  event.preventDefault();
  const form = getElement("sign-out", HTMLFormElement);
  // Fails with no signal, where signing in again would be impossible.
  await renewToken().catch((error) => {
    recordsDialog.close();
    throw error;
  });
  form.csrf_token.value = page.viewer.csrf;
  await deleteStoredOrders();
  if (isOfflineSupported) await deleteCaches();
  form.submit();
}

function openRecordList() {
  renderRecordList(allRecords.filter(isOwnRecord));
  recordsDialog.showModal();
}

const clickHandlers = {
  "close-tree": () => selectTree(null),
  "new-tree": () => order && openRecordForm({ orderId: order.id, tree: null, finding: "new_tree" }),
  "open-records": openRecordList,
  "open-refusals": openRecordList,
  "close-records": () => recordsDialog.close(),
  locate: () => map.fitPoints([getCurrentPosition() ?? trees].flat()),
  synchronize: synchronizeNow,
  undo: undoLatestRecord,
};
for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).addEventListener("click", handler);
for (const findingButton of getElement("findings").querySelectorAll("button")) {
  findingButton.addEventListener("click", () => {
    const tree = getSelectedTree();
    if (order && tree)
      void openRecordForm({ orderId: order.id, tree, finding: /** @type {Finding} */ (findingButton.value) });
  });
}
orderSelect.addEventListener("change", () => {
  requestedOrderId = Number(orderSelect.value);
  history.replaceState(null, "", location.pathname);
  void loadOrders();
});
searchInput.addEventListener("input", renderNavigation);
getElement("sign-out").addEventListener("submit", signOut);
formEvents.addEventListener("save", (event) => {
  // A tree with pine wilt is usually felled next, so its panel stays open.
  if (/** @type {CustomEvent} */ (event).detail.finding !== "pine_wilt") selectTree(null);
});
positionEvents.addEventListener("change", renderNavigation);
recordEvents.addEventListener("change", loadRecords);
syncEvents.addEventListener("orders", loadOrders);
syncEvents.addEventListener("status", renderSyncStatus);
addEventListener("unhandledrejection", ({ reason }) =>
  showProblem({ status: reason.status, message: formatError(reason) }),
);

await loadOrders();
if (isSecureContext) startPositionWatch();
await restoreDraft();
void startSynchronization(() => requestedOrderId);
