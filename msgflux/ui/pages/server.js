// Addresses, and questions to the server. They are relative, so each has the token.

export class Problem extends Error {
  constructor(title, message, isOutage = false) {
    super(message);
    Object.assign(this, { title, isOutage });
  }
}

export const here = () => new URLSearchParams(location.search);

/** This page's query, with changes. An empty value takes its name out. */
export function changed(changes, query = here()) {
  const result = new URLSearchParams(query);
  for (const [name, value] of Object.entries(changes)) {
    result.delete(name);
    for (const one of [value ?? []].flat()) if (one !== "") result.append(name, one);
  }
  return result;
}

export const address = (page, query) => `./${page}${query.size ? `?${query}` : ""}`;

export const get = (name, query = "") => ask(`api/${name}?${new URLSearchParams(query)}`);

export const post = (name, body) => ask(`api/${name}`, { method: "POST", body: JSON.stringify(body) });

async function ask(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new Problem("The server has stopped", "Start msgflux ui again, and open its new address.", true);
  }
  const data = await response.json().catch(() => null);
  if (response.ok && data) return data;
  throw new Problem(data?.title ?? "The server failed", data?.message ?? "Its terminal says why.");
}
