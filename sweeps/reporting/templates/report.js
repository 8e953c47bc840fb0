for (const slider of document.querySelectorAll(".slider")) {
  const input = slider.querySelector("input");
  const moveDivider = () => slider.style.setProperty("--at", `${input.value}%`);
  input.addEventListener("input", moveDivider);
  // After Back, the browser restores the input's value without an input event.
  addEventListener("pageshow", () => setTimeout(moveDivider));
}

const order = new Intl.Collator("en", { numeric: true });
const headers = document.querySelectorAll("#leaderboard th");
const body = document.querySelector("#leaderboard tbody");
const ranked = [...(body?.rows ?? [])];
const restore = document.querySelector("#ranking");

function show(rows, sortedBy, direction) {
  for (const header of headers) header.ariaSort = header === sortedBy ? direction : null;
  restore.hidden = !sortedBy;
  body.append(...rows);
}

restore?.addEventListener("click", () => show(ranked));
for (const header of headers) {
  header.addEventListener("click", () => {
    const direction = { ascending: "descending", descending: "ascending" }[header.ariaSort] ?? header.dataset.first;
    const sign = direction === "ascending" ? 1 : -1;
    const keyed = ranked.map((row) => {
      const cell = row.cells[header.cellIndex];
      const text = cell.dataset.key ?? cell.textContent.trim();
      // Numbers, then words, then blanks, in either direction.
      return { row, text, group: text === "" ? 2 : Number(isNaN(text)) };
    });
    keyed.sort((a, b) => a.group - b.group || sign * (a.group ? order.compare(a.text, b.text) : a.text - b.text));
    show(keyed.map(({ row }) => row), header, direction);
  });
}
