// Forms call the HTTP API, and parts marked `data-live` are fetched again while something runs.

const token = document.querySelector("meta[name=form-token]").content;

// Blank fields are left out, so that the service's defaults apply.
function fieldsOf(form) {
  const fields = new FormData();
  for (const [name, value] of new FormData(form)) {
    if (value instanceof File ? value.name : value.trim()) fields.append(name, value);
  }
  return fields;
}

function moreOf(fields) {
  const text = fields.get("more") ?? "{}";
  fields.delete("more");
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`The further settings must be JSON: ${error.message}`);
  }
}

function upload(fields) {
  for (const [name, value] of Object.entries(moreOf(fields))) {
    fields.set(name, typeof value === "string" ? value : JSON.stringify(value));
  }
  return fields;
}

function job(fields) {
  const more = moreOf(fields);
  const { attack, previous, added, ...plain } = Object.fromEntries(fields);
  const attacks = fields.getAll("attack").map((name) => ({ name }));
  return JSON.stringify({ ...plain, attacks, updates: previous || added ? [{ previous, added }] : [], ...more });
}

function send(url, body, bar) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", url);
    request.setRequestHeader("X-Form-Token", token);
    if (typeof body === "string") request.setRequestHeader("Content-Type", "application/json");
    request.responseType = "json";
    if (bar) request.upload.onprogress = (event) => {
      if (event.loaded < event.total) bar.value = event.loaded / event.total;
      else bar.removeAttribute("value");
    };
    request.onerror = () => reject(new Error("The service cannot be reached."));
    request.onload = () => request.status < 300
      ? resolve(request.response)
      : reject(new Error(request.response?.detail ?? `The service answers ${request.status}.`));
    request.send(body);
  });
}

function offer(kind, name) {
  for (const list of document.querySelectorAll(`select[data-offers=${kind}]`)) {
    if (![...list.options].some((option) => option.value === name)) list.add(new Option(name));
    if (list.required) list.value = name;
  }
}

// Each returns what to tell the user.
const actions = {
  async dataset(fields, bar) {
    const { name, info } = await send("/v1/datasets", upload(fields), bar);
    offer("datasets", name);
    return `Registered ${name}: ${info.records.toLocaleString("en")} records.`;
  },
  async model(fields, bar) {
    const name = encodeURIComponent(fields.get("name"));
    fields.delete("name");
    const { model, version, info } = await send(`/v1/models/${name}/versions`, upload(fields), bar);
    offer("models", `${model}:${version}`);
    return `Registered ${model}:${version}, a ${info.format} model.`;
  },
  async plan(fields) {
    const plan = await send("/v1/jobs/dry-run", job(fields));
    return [
      `Attacks: ${plan.attacks.map((attack) => attack.name).join(", ")}.`,
      `${plan.queries.toLocaleString("en")} queries, and about ${plan.estimated_seconds} s in the model.`,
      ...plan.transfers.map((sent) => `${sent.url} would be sent ${sent.records} records.`),
      plan.pass_reachable ? "A pass can be reached." : "A pass cannot be reached:",
      ...plan.obstacles,
    ].join("\n");
  },
  async submit(fields) {
    location.assign(`/ui/jobs/${(await send("/v1/jobs", job(fields))).id}`);
    return "Submitted.";
  },
  async cancel(fields) {
    await send(`/v1/jobs/${fields.get("job")}/cancel`);
    location.reload();
    return "";
  },
  async "sign-out"() {
    await send("/ui/sign-out");
    location.assign("/ui/sign-in");
    return "";
  },
};

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const action = actions[event.submitter?.dataset.action];
  if (!action) return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  const output = form.querySelector("output");
  const bar = form.querySelector("progress");
  const show = (text, failed) => {
    output.textContent = text;
    output.classList.toggle("error", failed);
  };
  form.ariaBusy = "true";
  if (bar) bar.hidden = false;
  show(bar ? "Uploading and reading it…" : "", false);
  try {
    show(await action(fieldsOf(form), bar), false);
  } catch (error) {
    show(`Error: ${error.message}`, true);
  }
  form.ariaBusy = "false";
  if (bar) bar.hidden = true;
});

async function refresh() {
  const part = document.querySelector("[data-live]");
  if (!part) return;
  const reply = document.hidden ? null : await fetch(location.href).catch(() => null);
  if (reply?.ok) {
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById(part.id);
    if (!fresh) return location.reload();
    if (fresh.outerHTML !== part.outerHTML) {
      const focused = part.contains(document.activeElement) && document.activeElement.id;
      part.replaceWith(fresh);
      if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    }
  }
  setTimeout(refresh, 1000 * Number(part.dataset.live));
}
setTimeout(refresh, 500);
