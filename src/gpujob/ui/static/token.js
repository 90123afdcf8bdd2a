// The token. Local storage belongs to one port, unlike a cookie, and a second tab finds it there.

function takeFromAddress() {
  const given = /^#token=(\w+)$/.exec(location.hash);
  if (!given) return;
  localStorage.token = given[1];
  history.replaceState(null, "", location.pathname + location.search);
}

takeFromAddress();
addEventListener("hashchange", takeFromAddress);

export function token() {
  return localStorage.token ?? "none";
}

export function post(url) {
  return fetch(url, { method: "POST", body: new URLSearchParams({ token: token() }) });
}
