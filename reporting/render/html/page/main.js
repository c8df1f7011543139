// Starts the page. Should that fail, the plain text report stays in view.

async function main() {
  const {dataset} = document.documentElement;
  const root = document.getElementById("page");
  dataset.state = "loading";
  try {
    const page = await unpack("data");
    const runs = page.runs.map((run) => run && expandRun(run));
    document.body.append(tooltip.node);
    if (page.comparison) await showComparison(root, page.comparison, runs);
    else await showReport(root, runs[0]);
    dataset.state = "ready";
  } catch (error) {
    dataset.state = "failed";
    fill(root);
    document.getElementById("plain-reason").textContent = `The charts could not be drawn (${error.message}). Here is the report as text.`;
    throw error;
  }
}

main();
