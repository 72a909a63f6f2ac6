/** The data of the crew's page. Fields in snake case are the API's. */

/** @typedef {{lon: number, lat: number}} Point WGS 84 degrees. */
/** @typedef {Point & {accuracy_m: number}} Position */
/** @typedef {"felled" | "pine_wilt" | "other_cause" | "not_found"} Finding */
/** @typedef {Finding | "pending" | "gone" | "cancelled"} TreeState */

/**
 * @typedef {object} OrderTree
 * @property {number} id
 * @property {number} number
 * @property {number | null} lon
 * @property {number | null} lat
 * @property {number | null} accuracy_m
 * @property {string | null} stage
 * @property {string | null} compartment
 * @property {"fell" | "check" | "rework"} task
 * @property {TreeState} state
 * @property {string | null} rework_reason
 * @property {string | null} rework_note
 */

/**
 * @typedef {object} Order
 * @property {number} id
 * @property {string} survey_name
 * @property {string | null} note
 * @property {string | null} due_on
 * @property {string | null} closed_at
 * @property {OrderTree[]} trees
 * @property {number[][]} tiles Each as z, x, y.
 * @property {string[]} appliedRecordIds The stored records that the server had accepted before it listed `trees`.
 */

/**
 * @typedef {object} RecordSubject
 * @property {number} orderId
 * @property {Finding | "cleared" | "new_tree"} finding
 * @property {OrderTree | null} tree With its state before the record. Null for a new tree.
 */

/**
 * @typedef {object} RecordDelivery
 * @property {number} sequence The primary key, ascending in the order of creation.
 * @property {string} viewerKey
 * @property {string} author
 * @property {{id: string, observed_at: string, withdraws?: string} & Record<string, unknown>} body
 * @property {boolean} isAccepted Whether the server has acknowledged `body`.
 * @property {string[]} unsentPhotoIds
 * @property {string | null} refusal The server's reason for refusing the body or a photo.
 */

/** @typedef {RecordSubject & RecordDelivery} StoredRecord */
/** @typedef {{type: string, bytes: ArrayBuffer}} Photo Not a Blob, whose file the browser may delete. */

export {};
