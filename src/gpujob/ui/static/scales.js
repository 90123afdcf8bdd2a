// The arithmetic of a chart.

// Maps values between `low` and `high` onto pixels, and back, and knows round values to label.
export function scale(low, high, from, to, isLog = false) {
  const [into, back] = isLog ? [Math.log10, (power) => 10 ** power] : [Number, Number];
  let [start, end] = [into(low), into(high)];
  if (start === end) {
    const margin = Math.abs(start) / 10 || 1;
    [start, end] = [start - margin, end + margin];
  }
  return {
    place: (value) => from + ((into(value) - start) / (end - start)) * (to - from),
    value: (pixel) => back(start + ((pixel - from) / (to - from)) * (end - start)),
    ticks: (most) =>
      isLog && end - start >= 1 ? powers(start, end, most) : steps(back(start), back(end), most),
  };
}

function steps(low, high, most) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = unit * [1, 2, 5, 10].find((times) => (high - low) / (unit * times) <= most);
  const first = Math.ceil(low / step);
  return Array.from({ length: most + 1 }, (_, n) => (first + n) * step).filter((v) => v <= high);
}

function powers(start, end, most) {
  const [every, found] = [Math.ceil((end - start) / most), []];
  const multiples = end - start <= most / 3 ? [1, 2, 5] : [1];
  for (let power = Math.floor(start); power <= end; power += every) {
    found.push(...multiples.map((times) => times * 10 ** power));
  }
  return found.filter((value) => Math.log10(value) >= start && Math.log10(value) <= end);
}

// A moving average that favours recent values, corrected for having few of them at the start.
export function smoothed(values, weight) {
  let [sum, share] = [0, 0];
  return values.map((value) => {
    if (value === null) return null;
    sum = weight * sum + (1 - weight) * value;
    share = weight * share + (1 - weight);
    return sum / share;
  });
}

export function short(value, digits = 4) {
  if (value === null) return "not finite";
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e9)) return Number(value.toPrecision(digits)).toExponential();
  const precision = size >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return (value || 0).toLocaleString("en", precision);
}
