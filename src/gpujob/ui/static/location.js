// The address bar, which holds all that the user has chosen.

export function navigate(url, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  dispatchEvent(new Event("navigated"));
}

export function parameter(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

// Calls `edit` with the URL's parameters. An empty one is dropped, and no step is added to history.
export function editParameters(edit) {
  const parameters = new URLSearchParams(location.search);
  edit(parameters);
  const query = new URLSearchParams([...parameters].filter(([, value]) => value)).toString();
  navigate(location.pathname + (query && `?${query}`), { replace: true });
}
