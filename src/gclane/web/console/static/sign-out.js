// The Sign out button of an error page, which has none of the console's other scripts.

const button = document.getElementById("sign-out");

button.addEventListener("click", async () => {
  const answer = await fetch("sign-out", { method: "POST", headers: { "X-CSRF-Token": button.dataset.csrf } });
  if (answer.ok) location.assign("sign-in");
  else location.reload();
});
