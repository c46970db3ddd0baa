// The address bar holds what is shown: #/PAGE?FILTER=VALUE&open=RESOURCE/ID

export function route() {
  const [path, query] = location.hash.slice(2).split("?");
  const { open = "", ...filters } = Object.fromEntries(new URLSearchParams(query));
  return { page: path || "overview", filters, open };
}

export function href(page, filters = {}) {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  return `#/${page}${query.size ? `?${query}` : ""}`;
}

/** This page, with the details of one thing beside it, or with none. */
export function hrefOf(resource, id) {
  const { page, filters } = route();
  return href(page, { ...filters, open: resource && `${resource}/${id}` });
}
