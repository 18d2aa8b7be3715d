const names = new Intl.Collator("en", { numeric: true });

function compare(a, b, direction) {
  const [x, y] = [a.dataset.value, b.dataset.value];
  if (x === undefined) return direction * names.compare(a.textContent, b.textContent);
  // A cell with no figure goes last, whichever the direction.
  return x === "" || y === "" ? (x === "") - (y === "") : direction * (x - y);
}

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const [body, at] = [heading.closest("table").tBodies[0], heading.cellIndex];
    body.append(...[...body.rows].sort((a, b) => compare(a.cells[at], b.cells[at], direction)));
  });
}
