const controls = document.getElementById("controls");
if (controls) {
  const gallery = document.getElementById("gallery"), more = document.getElementById("more");
  const cards = [...gallery.children], step = 12;
  let limit = step;

  function show() {
    const { operator, label, order, words, natural } = controls.elements;
    const matching = cards.filter(({ dataset, textContent }) =>
      (!operator.value || dataset.operators.split("|").includes(operator.value)) &&
      (!label.value || dataset.label === label.value) &&
      (!natural.checked || dataset.natural === "1") &&
      textContent.toLowerCase().includes(words.value.toLowerCase()));
    if (order.value) matching.sort((one, other) => one.dataset[order.value] - other.dataset[order.value]);
    for (const card of cards) card.hidden = true;
    for (const card of matching.slice(0, limit)) card.hidden = false;
    gallery.prepend(...matching.slice(0, limit));
    document.getElementById("count").textContent = `${Math.min(limit, matching.length)} of ${matching.length}`;
    more.hidden = matching.length <= limit;
  }

  controls.addEventListener("submit", (event) => event.preventDefault());
  controls.addEventListener("input", () => { limit = step; show(); });
  more.addEventListener("click", () => { limit *= 3; show(); });
  show();
}
