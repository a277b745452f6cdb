const all = (selector) => [...document.querySelectorAll(selector)];

const dialog = document.querySelector("dialog");
dialog.addEventListener("click", () => dialog.close());
for (const button of all(".enlarge")) {
  button.addEventListener("click", () => {
    const parts = [...button.children, button.nextElementSibling];
    dialog.lastElementChild.replaceChildren(...parts.map((part) => part.cloneNode(true)));
    dialog.showModal();
  });
}

// A page that was opened from its run's folder gives lines that work from anywhere.
if (location.protocol === "file:" && location.pathname.endsWith("/report.html")) {
  const path = decodeURIComponent(location.pathname).slice(0, -"/report.html".length);
  const windows = /^\/[A-Za-z]:/.test(path);
  for (const place of all("[data-path]")) {
    const full = [windows ? path.slice(1) : path, place.dataset.path].filter(Boolean).join("/");
    const doubly = windows || "python" in place.dataset;
    place.textContent = doubly ? JSON.stringify(full) : `'${full.replaceAll("'", "'\\''")}'`;
  }
  for (const hint of all(".where")) hint.remove();
}
for (const button of all(".lines button")) {
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

// The address holds the choice: #show=ID&beside=ID.
const panel = document.querySelector("#panel");
const rival = document.querySelector("#beside");
const asked = () => new URLSearchParams(location.hash.slice(1));
const section = (id) => all("#panel > section").find((each) => each.id === id);
const chosen = () => section(asked().get("show")) ?? section(panel?.dataset.first);

function show() {
  const [first, second] = [chosen(), section(asked().get("beside"))];
  if (!first) return;
  for (const each of panel.children) {
    each.hidden = each !== first && each !== second;
    each.style.order = Number(each !== first);
  }
  panel.classList.toggle("pair", Boolean(second) && second !== first);
  for (const choice of all("[data-show]")) choice.classList.toggle("chosen", choice.dataset.show === first.id);
  document.querySelector("#choice span").textContent = first.dataset.brief;
  if (rival) rival.value = second?.id ?? "";
}

function choose(key, id) {
  const state = asked();
  id ? state.set(key, id) : state.delete(key);
  history.replaceState(null, "", `#${state}`);
  show();
}

for (const choice of all("[data-show]")) {
  if (!choice.closest("svg")) choice.addEventListener("click", () => choose("show", choice.dataset.show));
  choice.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    choose("show", choice.dataset.show);
  });
}
// A tap takes the nearest model, or else trial. Another tap in the same place takes the next one within reach.
let lastTap;
document.querySelector(".chart")?.addEventListener("click", ({ clientX, clientY }) => {
  const distance = ({ x, y, width = 0, height = 0 }) => Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
  const rank = (point) => distance(point.getBoundingClientRect()) + 6 * point.matches(".trial");
  const near = all(".chart circle").filter((point) => rank(point) < 26).sort((a, b) => rank(a) - rank(b));
  const again = lastTap && distance(lastTap) < 8;
  const place = again ? near.findIndex((point) => point.matches(".chosen")) + 1 : 0;
  lastTap = { x: clientX, y: clientY };
  if (near.length) choose("show", near[place % near.length].dataset.show);
});
document.querySelector("#choice button")?.addEventListener("click", () => panel.scrollIntoView());
rival?.addEventListener("change", () => choose("beside", rival.value));
addEventListener("hashchange", show);
show();
