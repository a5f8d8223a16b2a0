// What the mouse, a finger and the keys do on a picture.

const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const ZOOM_KEYS = { "+": 2, "=": 2, "-": 0.5 };

function listenTo({ cube, canvas }) {
  // Where an event is, as shares of the canvas.
  const spot = (event) => {
    const frame = canvas.getBoundingClientRect();
    return { down: (event.clientY - frame.top) / frame.height, across: (event.clientX - frame.left) / frame.width };
  };
  const pixelAt = (event) => {
    const { down, across } = spot(event);
    const index = (start, share, side) => Math.min(side - 1, Math.floor((start + clamp(share, 0, 1) * view.size) * side));
    return { row: index(view.top, down, cube.height), column: index(view.left, across, cube.width) };
  };

  // Each of these starts a drag, and returns what follows it.
  const panning = (start) => {
    const [from, { top, left }] = [spot(start), view];
    return (event) => {
      const to = spot(event);
      panTo(top - (to.down - from.down) * view.size, left - (to.across - from.across) * view.size);
    };
  };
  const placing = (start) => {
    if (start.shiftKey && canAddRegion()) addRegion();
    const corner = $("box").checked ? pixelAt(start) : null;
    return (event) => {
      const to = pixelAt(event);
      const [top, bottom] = extent([to.row, (corner ?? to).row]);
      const [left, right] = extent([to.column, (corner ?? to).column]);
      place(chosen, { top, left, bottom: bottom + 1, right: right + 1 }, cube);
      drawRegions();
    };
  };

  canvas.onpointerdown = (start) => {
    const follow = $("pan").checked || start.button !== 0 ? panning(start) : placing(start);
    canvas.setPointerCapture(start.pointerId);
    canvas.onpointermove = canvas.onpointerup = follow;
    // A finger may only be starting to scroll the page.
    if (start.pointerType !== "touch") follow(start);
  };
  canvas.onlostpointercapture = () => (canvas.onpointermove = canvas.onpointerup = null);
  canvas.oncontextmenu = (event) => event.preventDefault();

  canvas.onwheel = (event) => {
    if (view.size === 1 && event.deltaY >= 0) return; // With nothing to zoom out of, the page scrolls.
    event.preventDefault();
    const { down, across } = spot(event);
    zoom(2 ** clamp(-event.deltaY / 200, -1, 1), down, across);
  };

  canvas.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ZOOM_KEYS) zoom(ZOOM_KEYS[event.key]);
    else if (event.key in ARROWS) nudge(cube, ...ARROWS[event.key].map((step) => step * (event.shiftKey ? 10 : 1)));
    else return;
    event.preventDefault();
  };
}

// Move the chosen region by whole pixels of this cube, and keep it in sight.
function nudge(cube, rows, columns) {
  const { top, left, bottom, right } = boxOf(chosen, cube);
  const down = clamp(rows, -top, cube.height - bottom);
  const across = clamp(columns, -left, cube.width - right);
  place(chosen, { top: top + down, left: left + across, bottom: bottom + down, right: right + across }, cube);
  panTo(clamp(view.top, chosen.bottom - view.size, chosen.top), clamp(view.left, chosen.right - view.size, chosen.left));
  drawRegions();
}
