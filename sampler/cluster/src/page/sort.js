for (const heading of document.querySelectorAll("th:has(button)")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const falls = heading.getAttribute("aria-sort") !== "descending";
    const order = (one, other) => {
      const [a, b] = [one, other].map((row) => row.cells[heading.cellIndex]);
      return "value" in a.dataset ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    };
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", falls ? "descending" : "ascending");
    body.append(...[...body.rows].sort((one, other) => (falls ? order(other, one) : order(one, other))));
  });
}
