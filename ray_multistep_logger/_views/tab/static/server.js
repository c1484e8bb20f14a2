// Requests to the tab's routes.

export class Refusal extends Error {}

export function address(route, parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) =>
    [value ?? []].flat().map((one) => [name, one]),
  );
  return `${route}?${new URLSearchParams(pairs)}`;
}

// A question that is asked again and again. A late answer never replaces a newer one.
export class Question {
  #latest = null;

  get pending() {
    return this.#latest?.url;
  }

  cancel() {
    this.#latest?.controller.abort();
    this.#latest = null;
  }

  // Gives null if it has been asked again meanwhile.
  async ask(url) {
    this.cancel();
    const own = { url, controller: new AbortController() };
    this.#latest = own;
    try {
      const response = await fetch(url, { signal: own.controller.signal });
      if (!response.ok) throw new Refusal((await response.text()).slice(0, 300));
      const answer = await response.json();
      return this.#latest === own ? answer : null;
    } catch (error) {
      if (this.#latest === own) throw error;
      return null;
    } finally {
      if (this.#latest === own) this.#latest = null;
    }
  }
}
