// Asking the gateway, and what every page knows of the cluster.

const PATIENCE_MS = 15_000;

export const cluster = { nodes: [], byId: new Map(), skewMs: 0 };

/** What the cluster's clock says, which may not be what this machine's does. */
export const now = () => Date.now() + cluster.skewMs;

export const hasGpus = () => cluster.nodes.some((node) => node.resources_total.GPU);

export async function request(path, method = "GET", signal) {
  const response = await fetch(`ui/${path}`, { method, signal, headers: { "X-Shoal-Page": "1" } }).catch(() => {
    throw new Error("The cluster cannot be reached. What you see may be out of date.");
  });
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function read(path, filters = {}) {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  return (await request(query.size ? `${path}?${query}` : path)).json();
}

export async function refreshCluster() {
  Object.assign(cluster, await (await request("cluster", "GET", AbortSignal.timeout(PATIENCE_MS))).json());
  cluster.byId = new Map(cluster.nodes.map((node) => [node.node_id, node]));
  cluster.skewMs = cluster.now * 1000 - Date.now();
}
