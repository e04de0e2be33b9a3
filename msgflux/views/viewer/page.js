// Starts the viewer in a page of its own.
{
  const tape = JSON.parse(document.getElementById("tape").textContent);
  document.title = `${tape.calls[0]?.name ?? "Empty tape"} · tape ${tape.id.slice(0, 8)}`;
  const viewer = mountViewer(document.getElementById("viewer"), tape);
  if (window.top === window) viewer.focus(); // a notebook keeps its focus
}
