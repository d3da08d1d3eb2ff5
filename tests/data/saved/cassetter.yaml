version: 1
interactions:
- request:
    method: GET
    uri: http://127.0.0.1:8089/
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip
      connection:
      - keep-alive
      user-agent:
      - python-requests/2.34.2
      x-sample:
      - page
    body:
      type: none
  response:
    status: 200
    headers:
      content-type:
      - text/html
      transfer-encoding:
      - chunked
    body:
      type: text
      content: <link rel=icon href=data:,>
  recorded_at: 2027-01-08T22:33:59.325338+00:00
- request:
    method: GET
    uri: http://127.0.0.1:8089/a.png
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip
      connection:
      - keep-alive
      user-agent:
      - python-requests/2.34.2
      x-sample:
      - image
    body:
      type: none
  response:
    status: 200
    headers:
      content-type:
      - image/png
      transfer-encoding:
      - chunked
    body:
      type: binary
      content: 89504e47ff00
  recorded_at: 2027-01-08T22:33:59.331809+00:00
- request:
    method: POST
    uri: http://127.0.0.1:8089/model/m/converse-stream
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip
      connection:
      - keep-alive
      content-length:
      - "16"
      content-type:
      - application/json
      user-agent:
      - python-requests/2.34.2
      x-sample:
      - binary
    body:
      type: json
      content:
        messages: []
  response:
    status: 200
    headers:
      content-type:
      - application/vnd.amazon.eventstream
      transfer-encoding:
      - chunked
    body:
      type: binary
      content: >-
        000000760000005296d5fade0b3a6576656e742d7479706507000c6d65737361676553746172740d3a636f6e74656e742d747970650700106170706c69636174696f6e2f6a736f6e0d3a6d6573736167652d747970650700056576656e747b22726f6c65223a22617373697374616e74227d6fa8c5990000009d00000057b9bbf89f0b3a6576656e742d74797065070011636f6e74656e74426c6f636b44656c74610d3a636f6e74656e742d747970650700106170706c69636174696f6e2f6a736f6e0d3a6d6573736167652d747970650700056576656e747b22636f6e74656e74426c6f636b496e646578223a302c2264656c7461223a7b2274657874223a2253c3bcc39f202a20e69db1227d7d8722696200000099000000574c3b5e5f0b3a6576656e742d74797065070011636f6e74656e74426c6f636b44656c74610d3a636f6e74656e742d747970650700106170706c69636174696f6e2f6a736f6e0d3a6d6573736167652d747970650700056576656e747b22636f6e74656e74426c6f636b496e646578223a302c2264656c7461223a7b2274657874223a22e4baac20e282ac227d7d215948cb0000007d00000056e6680fd60b3a6576656e742d74797065070010636f6e74656e74426c6f636b53746f700d3a636f6e74656e742d747970650700106170706c69636174696f6e2f6a736f6e0d3a6d6573736167652d747970650700056576656e747b22636f6e74656e74426c6f636b496e646578223a307db32e4d34000000b6000000570faae68a0b3a6576656e742d74797065070011636f6e74656e74426c6f636b53746172740d3a636f6e74656e742d747970650700106170706c69636174696f6e2f6a736f6e0d3a6d6573736167652d747970650700056576656e747b22636f6e74656e74426c6f636b496e646578223a312c227374617274223a7b22746f6f6c557365223a7b22746f6f6c5573654964223a2263616c6c5f31222c226e616d65223a22706179227d7d7dfb2a989c000000a800000057d07acf690b3a6576656e742d74797065070011636f6e74656e74426c6f636b44656c74610d3a636f6e74656e742d747970650700106170706c69636174696f6e2f6a736f6e0d3a6d6573736167652d747970650700056576656e747b22636f6e74656e74426c6f636b496e646578223a312c2264656c7461223a7b22746f6f6c557365223a7b22696e707574223a227b5c22746f5c223a20227d7d7dcf5749e4000000a800000057d07acf690b3a6576656e742d74797065070011636f6e74656e74426c6f636b44656c74610d3a636f6e74656e742d747970650700106170706c69636174696f6e2f6a736f6e0d3a6d6573736167652d747970650700056576656e747b22636f6e74656e74426c6f636b496e646578223a312c2264656c7461223a7b22746f6f6c557365223a7b22696e707574223a225c225a6fc3ab5c227d227d7d7d33e1d35b0000007d00000056e6680fd60b3a6576656e742d74797065070010636f6e74656e74426c6f636b53746f700d3a636f6e74656e742d747970650700106170706c69636174696f6e2f6a736f6e0d3a6d6573736167652d747970650700056576656e747b22636f6e74656e74426c6f636b496e646578223a317daa357c750000007a00000051ca2c46650b3a6576656e742d7479706507000b6d65737361676553746f700d3a636f6e74656e742d747970650700106170706c69636174696f6e2f6a736f6e0d3a6d6573736167652d747970650700056576656e747b2273746f70526561736f6e223a22746f6f6c5f757365227d9dcb2981000000b60000004e6bc14e4a0b3a6576656e742d747970650700086d657461646174610d3a636f6e74656e742d747970650700106170706c69636174696f6e2f6a736f6e0d3a6d6573736167652d747970650700056576656e747b227573616765223a7b22696e707574546f6b656e73223a31322c226f7574707574546f6b656e73223a352c22746f74616c546f6b656e73223a31377d2c226d657472696373223a7b226c6174656e63794d73223a317d7de09a880c
  recorded_at: 2027-01-08T22:33:59.345591+00:00
- request:
    method: POST
    uri: http://127.0.0.1:8089/v1/chat/completions
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip
      connection:
      - keep-alive
      content-length:
      - "90"
      content-type:
      - application/json
      user-agent:
      - python-requests/2.34.2
      x-sample:
      - healthy
    body:
      type: json
      content:
        model: m
        stream: true
        messages:
        - role: user
          content: Pay Zoë.
  response:
    status: 200
    headers:
      content-type:
      - text/event-stream
      transfer-encoding:
      - chunked
    body:
      type: text
      content: |+
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":null}]}
        
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{"content":"Süß * 東"},"finish_reason":null}]}
        
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{"content":"京 €"},"finish_reason":null}]}
        
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"id":"call_1","type":"function","function":{"name":"pay","arguments":""}}]},"finish_reason":null}]}
        
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"{\"to\": "}}]},"finish_reason":null}]}
        
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\"Zoë\"}"}}]},"finish_reason":null}]}
        
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{},"finish_reason":"tool_calls"}]}
        
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[],"usage":{"prompt_tokens":12,"completion_tokens":5,"total_tokens":17}}
        
        data: [DONE]
        
  recorded_at: 2027-01-08T22:33:59.335637+00:00
- request:
    method: POST
    uri: http://127.0.0.1:8089/v1/chat/completions
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip
      connection:
      - keep-alive
      content-length:
      - "90"
      content-type:
      - application/json
      user-agent:
      - python-requests/2.34.2
      x-sample:
      - cut
    body:
      type: json
      content:
        model: m
        stream: true
        messages:
        - role: user
          content: Pay Zoë.
  response:
    status: 200
    headers:
      content-type:
      - text/event-stream
      transfer-encoding:
      - chunked
    body:
      type: text
      content: |+
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":null}]}
        
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{"content":"Süß * 東"},"finish_reason":null}]}
        
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{"content":"京 €"},"finish_reason":null}]}
        
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"id":"call_1","type":"function","function":{"name":"pay","arguments":""}}]},"finish_reason":null}]}
        
        data: {"id":"chatcmpl-scripted","object":"chat.completion.chunk","created":1767225600,"model":"scripted","choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"{\"to\": "}}]},"finish_reason":null}]}
        
  recorded_at: 2027-01-08T22:33:59.337530+00:00
- request:
    method: POST
    uri: http://127.0.0.1:8089/v1/chat/completions
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip
      connection:
      - keep-alive
      content-length:
      - "90"
      content-type:
      - application/json
      user-agent:
      - python-requests/2.34.2
      x-sample:
      - refused
    body:
      type: json
      content:
        model: m
        stream: true
        messages:
        - role: user
          content: Pay Zoë.
  response:
    status: 429
    headers:
      content-type:
      - application/json
      transfer-encoding:
      - chunked
    body:
      type: json
      content:
        error:
          message: The scripted provider refuses this request.
  recorded_at: 2027-01-08T22:33:59.347208+00:00
- request:
    method: POST
    uri: http://127.0.0.1:8089/v1/embeddings
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip
      connection:
      - keep-alive
      content-length:
      - "28"
      content-type:
      - application/json
      user-agent:
      - python-requests/2.34.2
      x-sample:
      - embedding
    body:
      type: json
      content:
        model: m
        input: a
  response:
    status: 200
    headers:
      content-type:
      - application/json
      transfer-encoding:
      - chunked
    body:
      type: json
      content:
        data: []
  recorded_at: 2027-01-08T22:33:59.333716+00:00
- request:
    method: POST
    uri: http://127.0.0.1:8089/v1/messages
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip
      connection:
      - keep-alive
      content-length:
      - "108"
      content-type:
      - application/json
      user-agent:
      - python-requests/2.34.2
      x-sample:
      - gzip
    body:
      type: json
      content:
        model: m
        stream: true
        messages:
        - role: user
          content: Pay Zoë.
        max_tokens: 99
  response:
    status: 200
    headers:
      content-type:
      - text/event-stream
      transfer-encoding:
      - chunked
    body:
      type: text
      content: |+
        event: message_start
        data: {"type":"message_start","message":{"id":"msg_scripted","type":"message","role":"assistant","model":"scripted","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":12,"output_tokens":1}}}
        
        event: content_block_start
        data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}
        
        event: content_block_delta
        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"Süß * 東"}}
        
        event: content_block_delta
        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"京 €"}}
        
        event: content_block_stop
        data: {"type":"content_block_stop","index":0}
        
        event: content_block_start
        data: {"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"call_1","name":"pay","input":{}}}
        
        event: content_block_delta
        data: {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"{\"to\": "}}
        
        event: content_block_delta
        data: {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"\"Zoë\"}"}}
        
        event: content_block_stop
        data: {"type":"content_block_stop","index":1}
        
        event: message_delta
        data: {"type":"message_delta","delta":{"stop_reason":"tool_use","stop_sequence":null},"usage":{"output_tokens":5}}
        
        event: message_stop
        data: {"type":"message_stop"}
        
  recorded_at: 2027-01-08T22:33:59.340530+00:00
- request:
    method: POST
    uri: http://127.0.0.1:8089/v1/responses
    headers:
      accept:
      - "*/*"
      accept-encoding:
      - gzip
      connection:
      - keep-alive
      content-length:
      - "31"
      content-type:
      - application/json
      user-agent:
      - python-requests/2.34.2
      x-sample:
      - whole
    body:
      type: json
      content:
        model: m
        input: Pay.
  response:
    status: 200
    headers:
      content-length:
      - "722"
      content-type:
      - application/json
    body:
      type: json
      content:
        id: resp_scripted
        object: response
        created_at: 1767225600
        model: scripted
        status: completed
        output:
        - id: msg_scripted
          type: message
          role: assistant
          status: completed
          content:
          - type: output_text
            text: Süß * 東京 €
            annotations: []
        - id: fc_call_1
          type: function_call
          call_id: call_1
          name: pay
          arguments: "{\"to\": \"Zoë\"}"
          status: completed
        parallel_tool_calls: true
        tool_choice: auto
        tools: []
        incomplete_details: null
        usage:
          input_tokens: 12
          input_tokens_details:
            cached_tokens: 0
          output_tokens: 5
          output_tokens_details:
            reasoning_tokens: 0
          total_tokens: 17
  recorded_at: 2027-01-08T22:33:59.342880+00:00
