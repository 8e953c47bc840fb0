for (const slider of document.querySelectorAll(".slider")) {
  slider.addEventListener("input", (event) => slider.style.setProperty("--at", `${event.target.value}%`));
}

const order = new Intl.Collator("en", { numeric: true });
const headers = document.querySelectorAll("#leaderboard th");
for (const header of headers) {
  header.addEventListener("click", () => {
    const direction = header.ariaSort === "ascending" ? -1 : 1;
    for (const other of headers) other.ariaSort = null;
    header.ariaSort = direction > 0 ? "ascending" : "descending";
    const body = header.closest("table").tBodies[0];
    const keyed = [...body.rows].map((row) => {
      const cell = row.cells[header.cellIndex];
      const text = cell.dataset.key ?? cell.textContent.trim();
      // Numbers, then words, then blanks, in either direction.
      return { row, text, group: text === "" ? 2 : Number(isNaN(text)) };
    });
    keyed.sort((a, b) => a.group - b.group || direction * (a.group ? order.compare(a.text, b.text) : a.text - b.text));
    body.append(...keyed.map(({ row }) => row));
  });
}
