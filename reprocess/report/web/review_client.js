// Requests, and the outbox of labels and undos that the server has not confirmed.
const SYNC_TIMEOUT_MS = 4000;
const READ_TIMEOUT_MS = 60000; // raw data may come from a remote archive

const getElement = (id) => document.getElementById(id);
const config = JSON.parse(getElement("config").textContent);
const token = new URLSearchParams(location.search).get("token");
const storagePrefix = `reprocess:${config.catalog_id}:`;
const generateId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);

// Strings among `children` become text nodes, never markup.
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const buildUrl = (path, key = "") => `${path}?${new URLSearchParams({ key, token })}`;

async function requestJson(path, { key, body, timeoutMs = READ_TIMEOUT_MS }) {
  let response, text;
  try {
    const method = body ? "POST" : "GET";
    const signal = AbortSignal.timeout(timeoutMs);
    response = await fetch(buildUrl(path, key), { method, signal, body: JSON.stringify(body) });
    text = await response.text();
  } catch {
    throw new Error(`The server does not answer. Check the tunnel, or run "reprocess review --port ${config.port}" again.`);
  }
  if (response.status === 403) throw new Error("The server has restarted: open the new address that it printed.");
  if (!response.ok) throw new Error(text);
  return JSON.parse(text);
}

// One localStorage entry per action, so that two tabs never overwrite each other's.
const outbox = {
  prefix: `${storagePrefix}outbox:`,
  listEntries() {
    return Object.entries(localStorage)
      .filter(([name]) => name.startsWith(this.prefix))
      .map(([, value]) => JSON.parse(value))
      .sort((a, b) => a.order - b.order);
  },
  listActions() {
    return this.listEntries().map((entry) => entry.action);
  },
  addAction(fields) {
    const action = { record_id: generateId(), label: null, comment: null, replaces: [], undoes: null, ...fields };
    const order = (this.listEntries().at(-1)?.order ?? 0) + 1;
    localStorage.setItem(this.prefix + action.record_id, JSON.stringify({ order, action }));
    return action;
  },
  removeAction(action) {
    localStorage.removeItem(this.prefix + action.record_id);
  },
};
