// Reads calls from standard input, makes each with the official SDK, and prints what it received.
import { text } from "node:stream/consumers";
import OpenAI from "openai";

const results = [];
for (const { baseURL, headers, api, request } of JSON.parse(await text(process.stdin))) {
  const client = new OpenAI({ baseURL, apiKey: "sk-made-up", defaultHeaders: headers, maxRetries: 0 });
  const endpoint = api === "openai.chat" ? client.chat.completions : client.responses;
  const received = [];
  try {
    const result = await endpoint.create(request);
    for await (const item of request.stream ? result : [result]) received.push(item);
  } catch (error) {
    received.push([error.constructor.name, error.message]);
  }
  results.push(received);
}
console.log(JSON.stringify(results));
