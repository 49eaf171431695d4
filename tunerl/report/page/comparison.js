// The learning curves of compared runs.

const TONES = ["winner", "baseline", "good", "bad", "text", "warn", "faint"];
const DASHES = ["solid", "dash", "dot"];

async function drawComparison() {
  const panels = JSON.parse(byId("data").textContent);
  for (const by of ["steps", "seconds"]) {
    const nodes = document.querySelectorAll(`[data-axis=${by}]`);
    for (const [place, { metric, curves }] of panels.entries()) {
      const traces = curves.flatMap((curve) =>
        bandTraces({ ...curve, x: curve[by] }, TONES[curve.number % TONES.length], {
          name: clipped(curve.name, 40),
          dash: DASHES[Math.floor(curve.number / TONES.length)],
          unit: by,
        }),
      );
      const xaxis = axis(by === "steps" ? "env steps" : "seconds of training", { rangemode: "tozero", showgrid: false });
      await plot(nodes[place], traces, { showlegend: true, legend, xaxis, yaxis: axis(metric) });
    }
  }
  document.body.ariaBusy = "false";
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawComparison);
drawComparison();
