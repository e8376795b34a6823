// What both pages use: calls to the API, elements, and the line for a problem.

export const byId = (id) => document.getElementById(id);

// Strings become text nodes, so a merchant's name can never become markup.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function showProblem(message) {
  byId("problem").textContent = message ?? "";
  byId("problem").hidden = !message;
}

export async function get(path, query = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}` };
  const answer = await fetch(`/v1/${path}?${new URLSearchParams(query)}`, { headers, cache: "no-store" });
  const body = await answer.json();
  if (answer.status === 401) {
    delete sessionStorage.token;
    dispatchEvent(new Event("hashchange"));
  }
  if (!answer.ok) throw new Error(body.detail);
  return body;
}
