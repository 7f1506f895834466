// A key press stores its label in the outbox and shows the next prefetched card immediately.
// One loop sends the outbox, and receives this page's next events and everybody's labels.
const SYNC_INTERVAL_MS = 1500;
const MAX_ACTIONS_PER_SYNC = 10; // so that a backlog on a slow disk is saved within the timeout
const EVIDENCE_DELAY_MS = 400; // an event that is labelled sooner costs no read of raw data
const KEPT_BEHIND_COUNT = 5; // visited events whose cards and labels are kept up to date

const pageId = (sessionStorage[`${storagePrefix}page`] ??= generateId());
const undoStack = JSON.parse(sessionStorage[`${storagePrefix}undo`] ?? "[]");
const nameKey = `${storagePrefix}name:${config.user}`;
const histories = new Map(); // key -> its saved records
const cards = new Map(); // key -> promise of its card
let visited = []; // keys, in order
let index = 0; // in `visited`; its length while no event is shown
let upcoming = []; // the assigned keys that have not been visited
let shownKey = null; // whose card is on the screen
let serverState = null; // the last response to `sync`
let syncError = "";
let needsSync = false;
let wakeSyncLoop = () => {};
let evidenceRequest = Promise.resolve();

const getUserName = () => getElement("name").value.trim() || config.user;
const getHistory = (key) => histories.get(key) ?? [];
const getCurrentRecords = (key) => getHistory(key).filter((record) => record.status === "current");
const formatAuthor = (record) => record.labelled_by ?? "an unnamed reviewer";
const getNearbyKeys = () => [...visited.slice(Math.max(index - KEPT_BEHIND_COUNT, 0), index + KEPT_BEHIND_COUNT), ...upcoming];
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function requestSync() {
  needsSync = true;
  wakeSyncLoop();
}

async function syncWithServer() {
  const actions = outbox.listActions().slice(0, MAX_ACTIONS_PER_SYNC);
  const body = {
    page_id: pageId,
    actions,
    held: [...visited.slice(index), ...upcoming],
    passed: visited.slice(0, index).filter((key) => config.includes_labelled || !getCurrentRecords(key).length),
    watched: [...getNearbyKeys(), ...actions.map((action) => action.key)],
  };
  serverState = await requestJson("sync", { body, timeoutMs: SYNC_TIMEOUT_MS });
  actions.forEach((action) => outbox.removeAction(action));
  for (const [key, history] of Object.entries(serverState.histories)) histories.set(key, history);
  if (serverState.rejected.length) {
    getElement("rejected").hidden = false;
    getElement("rejected").firstChild.append(`${serverState.rejected.join(" ")} `);
  }
  const pendingKeys = outbox.listActions().map((action) => action.key);
  needsSync ||= pendingKeys.length > 0;
  upcoming = serverState.assigned.filter((key) => !visited.includes(key) && !pendingKeys.includes(key));
  if (index === visited.length) showEvent(index);
  upcoming.forEach(fetchCard);
}

async function runSyncLoop() {
  for (;;) {
    needsSync = false;
    syncError = await syncWithServer().then(() => "", (error) => error.message);
    renderStatus();
    if (syncError) await sleep(SYNC_INTERVAL_MS);
    else if (!needsSync) await Promise.race([sleep(SYNC_INTERVAL_MS), new Promise((resolve) => (wakeSyncLoop = resolve))]);
  }
}

function fetchCard(key) {
  if (!cards.has(key)) {
    cards.set(key, requestJson("card", { key }));
    cards.get(key).catch(() => cards.delete(key));
  }
  return cards.get(key);
}

function showNotice(...children) {
  getElement("evidence").hidden = true;
  const notice = createElement("p", { className: "notice" }, ...children);
  if (!notice.isEqualNode(getElement("card").firstChild)) getElement("card").replaceChildren(notice);
}

function showEndOfQueue() {
  const { skipped_count: skipped, unassigned_count: held } = serverState;
  if (needsSync || outbox.listActions().length) return showNotice("Waiting for the server…");
  const sentences = [
    held && `Other open pages hold ${held} of the remaining events.`,
    skipped && `You skipped ${skipped} without a label.`,
    !held && !skipped && "Every event in this queue has a label.",
    config.is_truncated && 'More events match than --limit: run "reprocess review" again for them.',
  ];
  const revisit = skipped ? [createElement("button", { id: "revisit" }, "Show the skipped events")] : [];
  showNotice(sentences.filter(Boolean).join(" "), ...revisit);
}

async function showEvent(target) {
  index = Math.min(Math.max(target, 0), visited.length);
  if (index === visited.length && upcoming.length) visited.push(upcoming.shift());
  const key = visited[index];
  shownKey = null;
  renderStatus();
  if (!key) return serverState && showEndOfQueue();
  const nearbyKeys = getNearbyKeys();
  for (const cached of cards.keys()) if (!nearbyKeys.includes(cached)) cards.delete(cached);
  const card = await fetchCard(key).catch((error) => error);
  if (key !== visited[index]) return;
  if (card instanceof Error) {
    showNotice(`Cannot show this event. ${card.message}`);
    await sleep(SYNC_INTERVAL_MS);
    return key === visited[index] && !shownKey && showEvent(index);
  }
  getElement("card").innerHTML = card.html; // escaped by the server
  getElement("evidence").hidden = false;
  shownKey = key;
  showWaterfalls(card.cutout ? [card.cutout] : []);
  if (!config.is_blind) showEvidence(key);
}

async function showEvidence(key) {
  for (const id of ["beam-figures", "source"]) getElement(id).replaceChildren();
  getElement("beam-note").textContent = "Reading the raw data…";
  await sleep(EVIDENCE_DELAY_MS);
  const load = async (path, element, show) => {
    if (key !== shownKey) return;
    const result = await requestJson(path, { key }).catch((error) => error);
    if (key !== shownKey) return;
    if (result instanceof Error) element.textContent = result.message;
    else show(result, element);
  };
  // One event at a time, or slow reads would take all of the browser's connections from `sync`.
  evidenceRequest = evidenceRequest.then(() => Promise.allSettled([
    load("source", getElement("source"), (html, element) => (element.innerHTML = html)),
    load("beams", getElement("beam-note"), (result, element) => {
      element.textContent = result.note;
      if (result.waterfalls.length) showWaterfalls(result.waterfalls, true);
    }),
  ]));
}

function navigateTo(target) {
  getElement("comment").value = "";
  requestSync();
  showEvent(target);
}

function openEvent(key) {
  if (!visited.includes(key)) visited.splice(index, 0, key);
  upcoming = upcoming.filter((other) => other !== key);
  navigateTo(visited.indexOf(key));
}

function renderHistory(pending) {
  const saved = getHistory(visited[index]);
  const unsaved = pending.filter((action) => action.key === visited[index] && !saved.some((r) => r.record_id === action.record_id));
  const items = [...saved, ...unsaved].map((record) => {
    const details = record.status ? `${record.status}, ${record.labelled_at.slice(0, 16)} UTC` : "not saved yet";
    const comment = record.comment ? `: “${record.comment}”` : "";
    const label = createElement("b", {}, record.label ?? "undo");
    return createElement("li", { className: record.status ?? "" }, label, ` by ${formatAuthor(record)} (${details})${comment}`);
  });
  replaceIfChanged("history", items);
}

function renderRecent() {
  const links = serverState.recent.map((record) => {
    const text = `${formatAuthor(record)}: ${record.label}${record.is_disputed ? " (disputed)" : ""}`;
    const link = createElement("button", { className: record.is_disputed ? "bad" : "" }, text);
    link.dataset.open = record.key;
    return link;
  });
  replaceIfChanged("recent", links.length ? [createElement("span", {}, "Latest:"), ...links] : []);
}

// Replacing equal nodes would cancel a click or a text selection.
function replaceIfChanged(id, children) {
  const current = getElement(id).children;
  if (children.length !== current.length || children.some((child, i) => !child.isEqualNode(current[i]))) {
    getElement(id).replaceChildren(...children);
  }
}

function renderStatus() {
  const pending = outbox.listActions();
  const unsaved = pending.length ? `${pending.length} not saved yet` : "";
  Object.assign(getElement("saved"), { textContent: unsaved || (undoStack.length ? "All saved" : ""), className: `right ${unsaved ? "bad" : "good"}` });
  getElement("save-error").hidden = !syncError;
  getElement("save-error").textContent = `${unsaved && `${unsaved}, but kept in this browser. `}${syncError}`;
  getElement("undo").disabled = !undoStack.length;
  for (const button of document.querySelectorAll("[data-label]")) {
    button.ariaPressed = getCurrentRecords(visited[index]).some((record) => record.label === button.dataset.label);
  }
  renderHistory(pending);
  if (!serverState) return;
  getElement("progress").textContent = `${serverState.labelled_count} of ${serverState.total_count} labelled`;
  renderRecent();
}

async function confirmReplacement(records, label) {
  const existing = records.map((record) => `${record.label} by ${formatAuthor(record)}`).join(" and ");
  getElement("confirm-text").textContent = `This event is labelled ${existing}. Replace that with ${label}? The history keeps both.`;
  const dialog = Object.assign(getElement("confirm"), { returnValue: "" });
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue === "replace";
}

async function labelEvent(label) {
  const [key, author] = [shownKey, getUserName()];
  if (!key || !histories.has(key)) return;
  // Listed before the dialog opens, so that a label which arrives meanwhile is not replaced unseen.
  const replaces = [...getHistory(key), ...outbox.listActions().filter((action) => action.key === key)].map((record) => record.record_id);
  const opposed = getCurrentRecords(key).filter((record) => record.labelled_by !== author && record.label !== label);
  if (opposed.length && !(await confirmReplacement(opposed, label))) return;
  const comment = getElement("comment").value.trim() || null;
  const { record_id } = outbox.addAction({ key, label, labelled_by: author, comment, replaces });
  undoStack.push({ key, labelled_by: author, undoes: record_id });
  navigateTo(index + 1);
}

function runCommand({ key, label }) {
  if (label) labelEvent(label);
  else if (key === "u" && undoStack.length) openEvent(outbox.addAction(undoStack.pop()).key);
  else if (key.startsWith("arrow")) navigateTo(index + (key === "arrowright" ? 1 : -1));
}

addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  // The second click of a double click must not act on the next event, or in the dialog.
  if (event.detail > 1 && !button.dataset.key?.startsWith("arrow")) return event.preventDefault();
  if (event.detail) button.blur(); // or the space bar would press it again
  if (button.dataset.key) runCommand(button.dataset);
  else if (button.dataset.open) openEvent(button.dataset.open);
  else if (button.id === "dismiss") {
    getElement("rejected").hidden = true;
    getElement("rejected").firstChild.replaceChildren();
  } else if (button.id === "revisit") {
    visited = visited.filter((key) => getCurrentRecords(key).length);
    navigateTo(visited.length);
  }
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || getElement("confirm").open) return;
  const [key, field] = [event.key?.toLowerCase(), document.activeElement];
  if (field.matches("input, select")) {
    if (key === "enter" || key === "escape") field.blur();
    if (field.type === "text" || key?.startsWith("arrow")) return;
  }
  const button = [...document.querySelectorAll("[data-key]")].find((button) => button.dataset.key === key);
  if (button || key === "c") event.preventDefault();
  if (key === "c") getElement("comment").focus();
  // A key that is held down must not label events that nobody saw.
  else if (button && (!event.repeat || key.startsWith("arrow"))) runCommand(button.dataset);
});

addEventListener("beforeunload", (event) => outbox.listActions().length && event.preventDefault());
addEventListener("pagehide", () => {
  sessionStorage[`${storagePrefix}undo`] = JSON.stringify(undoStack);
  navigator.sendBeacon(buildUrl("close"), JSON.stringify({ page_id: pageId }));
});
getElement("name").value = localStorage[nameKey] ?? config.user;
getElement("name").addEventListener("input", (event) => (localStorage[nameKey] = event.target.value));
renderStatus();
runSyncLoop();
