/** The phone's position. */

/** @import {Position} from "./types.js" */

// A phone that was asleep, or under dense canopy, may have moved far since its last fix.
const MAX_FIX_AGE_MS = 60_000;
const RESTART_INTERVAL_MS = 20_000;

/** Fires "change". */
export const positionEvents = new EventTarget();
export let isPositionDenied = false;

/** @type {Position | null} */
let lastPosition = null;
let fixedAtMs = -Infinity;
/** @type {number | undefined} */
let watchId;

/** @returns {Position | null} Null if the last fix is older than `MAX_FIX_AGE_MS`. */
export function getCurrentPosition() {
  return Date.now() - fixedAtMs <= MAX_FIX_AGE_MS ? lastPosition : null;
}

function restartWatch() {
  if (watchId !== undefined) navigator.geolocation.clearWatch(watchId);
  const dispatchChange = () => positionEvents.dispatchEvent(new Event("change"));
  watchId = navigator.geolocation.watchPosition(
    ({ coords }) => {
      lastPosition = { lon: coords.longitude, lat: coords.latitude, accuracy_m: coords.accuracy };
      fixedAtMs = Date.now();
      isPositionDenied = false;
      dispatchChange();
    },
    (error) => {
      isPositionDenied = error.code === error.PERMISSION_DENIED;
      dispatchChange();
    },
    { enableHighAccuracy: true, maximumAge: 5000 },
  );
  dispatchChange();
}

export function startPositionWatch() {
  // Some phones report only movement. Restarting the watch requests a new fix.
  const restartIfIdle = () => {
    if (!document.hidden && !isPositionDenied && Date.now() - fixedAtMs > RESTART_INTERVAL_MS) restartWatch();
  };
  setInterval(restartIfIdle, RESTART_INTERVAL_MS);
  document.addEventListener("visibilitychange", () => document.hidden || restartWatch());
  restartWatch();
}
