// Figures and times as text. The pages of `msgflux ui` use these too.

const figure = (number) => number.toLocaleString("en");

function counted(count, noun, plural = `${noun}s`) {
  return `${figure(count)} ${count === 1 ? noun : plural}`;
}

function duration(ns) {
  if (ns < 999500) return `${Math.round(ns / 1e3)} µs`;
  return ns < 999950000 ? `${(ns / 1e6).toFixed(1)} ms` : `${(ns / 1e9).toFixed(2)} s`;
}

/** In the reader's time zone, which it names. Unless `whole`, it leaves out today and this year. */
function moment(milliseconds, { whole = false } = {}) {
  const [date, now] = [new Date(milliseconds), new Date()];
  const day = (whole || date.toDateString() !== now.toDateString()) && { month: "short", day: "numeric" };
  const year = (whole || date.getFullYear() !== now.getFullYear()) && { year: "numeric" };
  const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  return date.toLocaleString(undefined, { ...year, ...day, ...clock, timeZoneName: "short" });
}
