// A link shortener. The links are kept in memory, where a real application would use a database.
import { Hono } from "hono";
import { setCookie } from "hono/cookie";

interface Link {
  url: string;
  visits: number;
}

const links = new Map<string, Link>();

export const app = new Hono();

app.get("/", (c) => c.redirect("/links"));

app.get("/links", (c) => c.json(Object.fromEntries(links)));

app.put("/links/:name{[a-z0-9-]+}", async (c) => {
  const body = await c.req.json<{ url?: unknown } | null>().catch(() => null);
  const url = body?.url;
  if (typeof url !== "string" || !/^https?:\/\//.test(url) || !URL.canParse(url)) {
    return c.json({ error: "a link needs an http or https url" }, 400);
  }
  const name = c.req.param("name");
  const link = { url: new URL(url).href, visits: 0 };
  links.set(name, link);
  return c.json(link, 201, { Location: new URL(`/go/${name}`, c.req.url).href });
});

app.get("/go/:name", (c) => {
  const name = c.req.param("name");
  const link = links.get(name);
  if (!link) return c.notFound();
  link.visits += 1;
  setCookie(c, "last-link", name);
  setCookie(c, "last-visit", new Date().toISOString());
  return c.redirect(link.url);
});
