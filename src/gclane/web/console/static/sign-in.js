// Trades a pasted token, or the code in a link's fragment, for a session cookie.

const form = document.querySelector("form");
const refusal = document.getElementById("refusal");

async function isSignedIn() {
  return (await fetch("v1/queues/gc")).ok;
}

async function signIn(secret) {
  try {
    const answer = await fetch("sign-in", {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-CSRF-Token": "sign-in" },
      body: JSON.stringify({ secret }),
    });
    if (answer.ok && (await isSignedIn())) return location.replace(form.dataset.next);
    refusal.textContent = answer.ok
      ? "The browser did not keep the cookie. Allow cookies, and use the address in GCLANE_PUBLIC_URL."
      : (await answer.json()).detail;
  } catch {
    refusal.textContent = "The server cannot be reached. Try again in a moment.";
  }
  refusal.hidden = false;
}

async function arrive() {
  const code = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  if (code) await signIn(code);
  // A link from another site arrives without the SameSite cookie, though the browser may hold one.
  else if (await isSignedIn()) location.replace(form.dataset.next);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(document.getElementById("secret").value);
});
addEventListener("hashchange", arrive);
arrive();
