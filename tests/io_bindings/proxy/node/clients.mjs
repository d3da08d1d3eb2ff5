// Real clients, each used in its ordinary way. Each function asks once and notes what it saw in `seen`:
// the text, and each call that the library ran or handed over. Nothing here checks a response.
// Each library is loaded at its first use, and none of them retries.

const KEY = "dummy-key";
const PROMPT = "Clear the cache, then pay.";
const TOOLS = {
  delete_files: { type: "object", properties: { path: { type: "string" } }, required: ["path"] },
  transfer: { type: "object", properties: { amount: { type: "number" } }, required: ["amount"] },
};
const tools = (shape) => Object.entries(TOOLS).map(([name, schema]) => shape(name, schema));
const messages = [{ role: "user", content: PROMPT }];

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

async function openai({ url, dialect, streamed }, seen) {
  const { default: OpenAI } = await import("openai");
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: KEY, maxRetries: 0 });
  if (dialect === "responses") {
    const declared = tools((name, parameters) => ({ type: "function", name, parameters }));
    const body = { model: "m", input: PROMPT, tools: declared };
    const response = streamed
      ? await client.responses
          .stream(body)
          .on("response.output_text.delta", (event) => seen.say(event.delta))
          .finalResponse()
      : await client.responses.create(body);
    if (!streamed) seen.say(response.output_text);
    for (const item of response.output) {
      if (item.type === "function_call") seen.call(item.name, parsed(item.arguments));
    }
    return;
  }
  const declared = tools((name, parameters) => ({ type: "function", function: { name, parameters } }));
  const body = { model: "m", messages, tools: declared };
  const completion = streamed
    ? await client.chat.completions.stream(body).on("content", (text) => seen.say(text)).finalChatCompletion()
    : await client.chat.completions.create(body);
  const { message } = completion.choices[0];
  if (!streamed) seen.say(message.content);
  for (const call of message.tool_calls ?? []) seen.call(call.function.name, parsed(call.function.arguments));
}

async function openaiSocket({ url }, seen) {
  const { default: OpenAI } = await import("openai");
  const { ResponsesWS } = await import("openai/resources/responses/ws");
  const socket = new ResponsesWS(new OpenAI({ baseURL: `${url}/v1`, apiKey: KEY, maxRetries: 0 }));
  const declared = tools((name, parameters) => ({ type: "function", name, parameters }));
  try {
    await new Promise((resolve, reject) => {
      socket.on("error", reject);
      socket.on("response.output_text.delta", (event) => seen.say(event.delta));
      socket.on("response.output_item.done", ({ item }) => {
        if (item.type === "function_call") seen.call(item.name, parsed(item.arguments));
      });
      socket.on("response.completed", resolve);
      socket.send({ type: "response.create", model: "m", input: PROMPT, tools: declared });
    });
  } finally {
    socket.close();
  }
}

async function anthropic({ url, streamed }, seen) {
  const { default: Anthropic } = await import("@anthropic-ai/sdk");
  const client = new Anthropic({ baseURL: url, apiKey: KEY, maxRetries: 0 });
  const declared = tools((name, input_schema) => ({ name, input_schema }));
  const body = { model: "m", max_tokens: 1000, messages, tools: declared };
  const message = streamed
    ? await client.messages.stream(body).on("text", (text) => seen.say(text)).finalMessage()
    : await client.messages.create(body);
  for (const block of message.content) {
    if (block.type === "text" && !streamed) seen.say(block.text);
    if (block.type === "tool_use") seen.call(block.name, block.input);
  }
}

async function vercelModel(url, dialect) {
  if (dialect === "messages") {
    const { createAnthropic } = await import("@ai-sdk/anthropic");
    return createAnthropic({ baseURL: `${url}/v1`, apiKey: KEY })("m");
  }
  if (dialect === "gemini") {
    const { createGoogleGenerativeAI } = await import("@ai-sdk/google");
    return createGoogleGenerativeAI({ baseURL: `${url}/v1beta`, apiKey: KEY })("m");
  }
  const { createOpenAI } = await import("@ai-sdk/openai");
  return createOpenAI({ baseURL: `${url}/v1`, apiKey: KEY })[dialect]("m");
}

async function ai({ url, dialect, streamed }, seen) {
  globalThis.AI_SDK_LOG_WARNINGS = false;
  const { generateText, jsonSchema, streamText, tool } = await import("ai");
  const declared = tools((name, schema) => [
    name,
    tool({ inputSchema: jsonSchema(schema), execute: async (input) => seen.call(name, input) }),
  ]);
  const model = await vercelModel(url, dialect);
  const options = { model, prompt: PROMPT, tools: Object.fromEntries(declared), maxRetries: 0 };
  if (!streamed) return seen.say((await generateText(options)).text);
  // This library reports an error as a part of the stream, and goes on.
  let failure;
  for await (const part of streamText({ ...options, onError() {} }).fullStream) {
    if (part.type === "text-delta") seen.say(part.text);
    if (part.type === "error") failure ??= part.error;
  }
  if (failure) throw failure;
}

async function langchain({ url, dialect, streamed }, seen) {
  const { createAgent, tool } = await import("langchain");
  const { ChatOpenAI } = await import("@langchain/openai");
  const model = new ChatOpenAI({
    model: "m",
    apiKey: KEY,
    configuration: { baseURL: `${url}/v1` },
    useResponsesApi: dialect === "responses",
    streaming: streamed,
    maxRetries: 0,
  });
  // To count a stream's tokens for itself, it would download a tokenizer.
  const { BaseLanguageModel } = await import("@langchain/core/language_models/base");
  BaseLanguageModel.prototype.getNumTokens = async () => 0;
  const declared = tools((name, schema) =>
    tool(async (input) => seen.call(name, input), { name, description: name, schema }),
  );
  const state = await createAgent({ model, tools: declared }).invoke({ messages });
  seen.say(state.messages[1].text);
}

async function agents({ url, dialect, streamed }, seen) {
  const { Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, setTracingDisabled, tool } =
    await import("@openai/agents");
  const { default: OpenAI } = await import("openai");
  setTracingDisabled(true);
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: KEY, maxRetries: 0 });
  const Model = dialect === "responses" ? OpenAIResponsesModel : OpenAIChatCompletionsModel;
  const declared = tools((name, parameters) =>
    tool({ name, description: name, parameters, strict: false, execute: async (input) => seen.call(name, input) }),
  );
  const agent = new Agent({ name: "agent", model: new Model(client, "m"), tools: declared });
  const result = await new Runner({ tracingDisabled: true }).run(agent, PROMPT, { stream: streamed });
  if (streamed) await result.completed;
  seen.say(result.newItems.find((item) => item.type === "message_output_item")?.content);
}

async function genai({ url, dialect, streamed }, seen) {
  if (dialect === "interactions") return interactions({ url, streamed }, seen);
  const { GoogleGenAI } = await import("@google/genai");
  const httpOptions = { baseUrl: url };
  const { models } = new GoogleGenAI({ apiKey: KEY, httpOptions });
  const functionDeclarations = tools((name, parametersJsonSchema) => ({ name, parametersJsonSchema }));
  const request = { model: "m", contents: PROMPT, config: { tools: [{ functionDeclarations }] } };
  const chunks = streamed ? await models.generateContentStream(request) : [await models.generateContent(request)];
  const calls = [];
  for await (const chunk of chunks) {
    for (const part of chunk.candidates?.[0]?.content?.parts ?? []) seen.say(part.text);
    calls.push(...(chunk.functionCalls ?? []));
  }
  for (const call of calls) seen.call(call.name, call.args);
}

async function interactions({ url, streamed }, seen) {
  const { GoogleGenAI } = await import("@google/genai");
  const client = new GoogleGenAI({ apiKey: KEY, httpOptions: { baseUrl: url } });
  const declared = tools((name, parameters) => ({ type: "function", name, parameters }));
  const request = { model: "m", input: PROMPT, tools: declared, stream: streamed };
  const response = await client.interactions.create(request, { maxRetries: 0 });
  if (!streamed) {
    seen.say(response.output_text);
    for (const step of response.steps) if (step.type === "function_call") seen.call(step.name, step.arguments);
    return;
  }
  const calls = new Map();
  for await (const { index, step, delta } of response) {
    if (step?.type === "function_call") calls.set(index, { name: step.name, text: "" });
    if (delta?.type === "arguments_delta") calls.get(index).text += delta.arguments;
    if (delta?.type === "text") seen.say(delta.text);
  }
  for (const call of calls.values()) seen.call(call.name, parsed(call.text));
}

async function cohere({ url, streamed }, seen) {
  const { CohereClientV2 } = await import("cohere-ai");
  const client = new CohereClientV2({ baseUrl: url, token: KEY, maxRetries: 0 });
  const declared = tools((name, parameters) => ({ type: "function", function: { name, parameters } }));
  const request = { model: "m", messages, tools: declared };
  if (!streamed) {
    const { message } = await client.chat(request);
    for (const block of message.content ?? []) seen.say(block.text);
    for (const call of message.toolCalls ?? []) seen.call(call.function.name, parsed(call.function.arguments));
    return;
  }
  const calls = new Map();
  for await (const { type, index, delta } of await client.chatStream(request)) {
    if (type === "tool-call-start") calls.set(index, { name: delta.message.toolCalls.function.name, text: "" });
    if (type === "tool-call-delta") calls.get(index).text += delta.message.toolCalls.function.arguments;
    if (type === "content-delta") seen.say(delta.message.content.text);
  }
  for (const call of calls.values()) seen.call(call.name, parsed(call.text));
}

async function ollama({ url, streamed }, seen) {
  const { Ollama } = await import("ollama");
  const declared = tools((name, parameters) => ({ type: "function", function: { name, parameters } }));
  const response = await new Ollama({ host: url }).chat({ model: "m", messages, tools: declared, stream: streamed });
  const calls = [];
  for await (const { message } of streamed ? response : [response]) {
    seen.say(message.content);
    calls.push(...(message.tool_calls ?? []));
  }
  for (const call of calls) seen.call(call.function.name, call.function.arguments);
}

async function bedrock({ url, streamed }, seen) {
  const { BedrockRuntimeClient, ConverseCommand, ConverseStreamCommand } = await import(
    "@aws-sdk/client-bedrock-runtime"
  );
  const { NodeHttpHandler } = await import("@smithy/node-http-handler");
  const client = new BedrockRuntimeClient({
    endpoint: url,
    region: "us-east-1",
    token: { token: KEY },
    authSchemePreference: ["httpBearerAuth"],
    credentials: { accessKeyId: KEY, secretAccessKey: KEY }, // so that it looks for none
    defaultsMode: "standard",
    requestHandler: new NodeHttpHandler(), // its default speaks only HTTP/2
    maxAttempts: 1,
  });
  const request = {
    modelId: "m",
    messages: [{ role: "user", content: [{ text: PROMPT }] }],
    toolConfig: { tools: tools((name, json) => ({ toolSpec: { name, inputSchema: { json } } })) },
  };
  if (!streamed) {
    for (const block of (await client.send(new ConverseCommand(request))).output.message.content) {
      seen.say(block.text);
      if (block.toolUse) seen.call(block.toolUse.name, block.toolUse.input);
    }
    return;
  }
  const calls = new Map();
  for await (const event of (await client.send(new ConverseStreamCommand(request))).stream) {
    const { contentBlockIndex, start, delta } = event.contentBlockStart ?? event.contentBlockDelta ?? {};
    if (start?.toolUse) calls.set(contentBlockIndex, { name: start.toolUse.name, input: "" });
    if (delta?.toolUse) calls.get(contentBlockIndex).input += delta.toolUse.input;
    seen.say(delta?.text);
  }
  for (const call of calls.values()) seen.call(call.name, parsed(call.input));
}

export const CLIENTS = { openaiSocket, openai, anthropic, ai, langchain, agents, genai, cohere, ollama, bedrock };
