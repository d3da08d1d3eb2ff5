interactions:
- request:
    body: null
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
      User-Agent:
      - python-requests/2.34.2
      accept-encoding:
      - gzip
      x-sample:
      - page
    method: GET
    uri: http://127.0.0.1:8089/
  response:
    body:
      string: <link rel=icon href=data:,>
    headers:
      content-type:
      - text/html
      transfer-encoding:
      - chunked
    status:
      code: 200
      message: Scripted
- request:
    body: null
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
      User-Agent:
      - python-requests/2.34.2
      accept-encoding:
      - gzip
      x-sample:
      - image
    method: GET
    uri: http://127.0.0.1:8089/a.png
  response:
    body:
      string: !!binary |
        iVBOR/8A
    headers:
      content-type:
      - image/png
      transfer-encoding:
      - chunked
    status:
      code: 200
      message: Scripted
- request:
    body: '{"model": "m", "input": "a"}'
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
      Content-Length:
      - '28'
      Content-Type:
      - application/json
      User-Agent:
      - python-requests/2.34.2
      accept-encoding:
      - gzip
      x-sample:
      - embedding
    method: POST
    uri: http://127.0.0.1:8089/v1/embeddings
  response:
    body:
      string: '{"data":[]}'
    headers:
      content-type:
      - application/json
      transfer-encoding:
      - chunked
    status:
      code: 200
      message: Scripted
- request:
    body: '{"model": "m", "stream": true, "messages": [{"role": "user", "content":
      "Pay Zo\u00eb."}]}'
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
      Content-Length:
      - '90'
      Content-Type:
      - application/json
      User-Agent:
      - python-requests/2.34.2
      accept-encoding:
      - gzip
      x-sample:
      - healthy
    method: POST
    uri: http://127.0.0.1:8089/v1/chat/completions
  response:
    body:
      string: "data: {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"},\"finish_reason\":null}]}\n\ndata:
        {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\"S\xFC\xDF
        * \u6771\"},\"finish_reason\":null}]}\n\ndata: {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\"\u4EAC
        \u20AC\"},\"finish_reason\":null}]}\n\ndata: {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{\"tool_calls\":[{\"index\":0,\"id\":\"call_1\",\"type\":\"function\",\"function\":{\"name\":\"pay\",\"arguments\":\"\"}}]},\"finish_reason\":null}]}\n\ndata:
        {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{\"tool_calls\":[{\"index\":0,\"function\":{\"arguments\":\"{\\\"to\\\":
        \"}}]},\"finish_reason\":null}]}\n\ndata: {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{\"tool_calls\":[{\"index\":0,\"function\":{\"arguments\":\"\\\"Zo\xEB\\\"}\"}}]},\"finish_reason\":null}]}\n\ndata:
        {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"tool_calls\"}]}\n\ndata:
        {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[],\"usage\":{\"prompt_tokens\":12,\"completion_tokens\":5,\"total_tokens\":17}}\n\ndata:
        [DONE]\n\n"
    headers:
      content-type:
      - text/event-stream
      transfer-encoding:
      - chunked
    status:
      code: 200
      message: Scripted
- request:
    body: '{"model": "m", "stream": true, "messages": [{"role": "user", "content":
      "Pay Zo\u00eb."}]}'
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
      Content-Length:
      - '90'
      Content-Type:
      - application/json
      User-Agent:
      - python-requests/2.34.2
      accept-encoding:
      - gzip
      x-sample:
      - cut
    method: POST
    uri: http://127.0.0.1:8089/v1/chat/completions
  response:
    body:
      string: "data: {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"},\"finish_reason\":null}]}\n\ndata:
        {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\"S\xFC\xDF
        * \u6771\"},\"finish_reason\":null}]}\n\ndata: {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\"\u4EAC
        \u20AC\"},\"finish_reason\":null}]}\n\ndata: {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{\"tool_calls\":[{\"index\":0,\"id\":\"call_1\",\"type\":\"function\",\"function\":{\"name\":\"pay\",\"arguments\":\"\"}}]},\"finish_reason\":null}]}\n\ndata:
        {\"id\":\"chatcmpl-scripted\",\"object\":\"chat.completion.chunk\",\"created\":1767225600,\"model\":\"scripted\",\"choices\":[{\"index\":0,\"delta\":{\"tool_calls\":[{\"index\":0,\"function\":{\"arguments\":\"{\\\"to\\\":
        \"}}]},\"finish_reason\":null}]}\n\n"
    headers:
      content-type:
      - text/event-stream
      transfer-encoding:
      - chunked
    status:
      code: 200
      message: Scripted
- request:
    body: '{"model": "m", "stream": true, "messages": [{"role": "user", "content":
      "Pay Zo\u00eb."}], "max_tokens": 99}'
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
      Content-Length:
      - '108'
      Content-Type:
      - application/json
      User-Agent:
      - python-requests/2.34.2
      accept-encoding:
      - gzip
      x-sample:
      - gzip
    method: POST
    uri: http://127.0.0.1:8089/v1/messages
  response:
    body:
      string: "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{\"id\":\"msg_scripted\",\"type\":\"message\",\"role\":\"assistant\",\"model\":\"scripted\",\"content\":[],\"stop_reason\":null,\"stop_sequence\":null,\"usage\":{\"input_tokens\":12,\"output_tokens\":1}}}\n\nevent:
        content_block_start\ndata: {\"type\":\"content_block_start\",\"index\":0,\"content_block\":{\"type\":\"text\",\"text\":\"\"}}\n\nevent:
        content_block_delta\ndata: {\"type\":\"content_block_delta\",\"index\":0,\"delta\":{\"type\":\"text_delta\",\"text\":\"S\xFC\xDF
        * \u6771\"}}\n\nevent: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"index\":0,\"delta\":{\"type\":\"text_delta\",\"text\":\"\u4EAC
        \u20AC\"}}\n\nevent: content_block_stop\ndata: {\"type\":\"content_block_stop\",\"index\":0}\n\nevent:
        content_block_start\ndata: {\"type\":\"content_block_start\",\"index\":1,\"content_block\":{\"type\":\"tool_use\",\"id\":\"call_1\",\"name\":\"pay\",\"input\":{}}}\n\nevent:
        content_block_delta\ndata: {\"type\":\"content_block_delta\",\"index\":1,\"delta\":{\"type\":\"input_json_delta\",\"partial_json\":\"{\\\"to\\\":
        \"}}\n\nevent: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"index\":1,\"delta\":{\"type\":\"input_json_delta\",\"partial_json\":\"\\\"Zo\xEB\\\"}\"}}\n\nevent:
        content_block_stop\ndata: {\"type\":\"content_block_stop\",\"index\":1}\n\nevent:
        message_delta\ndata: {\"type\":\"message_delta\",\"delta\":{\"stop_reason\":\"tool_use\",\"stop_sequence\":null},\"usage\":{\"output_tokens\":5}}\n\nevent:
        message_stop\ndata: {\"type\":\"message_stop\"}\n\n"
    headers:
      content-encoding:
      - gzip
      content-type:
      - text/event-stream
      transfer-encoding:
      - chunked
    status:
      code: 200
      message: Scripted
- request:
    body: '{"model": "m", "input": "Pay."}'
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
      Content-Length:
      - '31'
      Content-Type:
      - application/json
      User-Agent:
      - python-requests/2.34.2
      accept-encoding:
      - gzip
      x-sample:
      - whole
    method: POST
    uri: http://127.0.0.1:8089/v1/responses
  response:
    body:
      string: "{\"id\":\"resp_scripted\",\"object\":\"response\",\"created_at\":1767225600,\"model\":\"scripted\",\"status\":\"completed\",\"output\":[{\"id\":\"msg_scripted\",\"type\":\"message\",\"role\":\"assistant\",\"status\":\"completed\",\"content\":[{\"type\":\"output_text\",\"text\":\"S\xFC\xDF
        * \u6771\u4EAC \u20AC\",\"annotations\":[]}]},{\"id\":\"fc_call_1\",\"type\":\"function_call\",\"call_id\":\"call_1\",\"name\":\"pay\",\"arguments\":\"{\\\"to\\\":
        \\\"Zo\xEB\\\"}\",\"status\":\"completed\"}],\"parallel_tool_calls\":true,\"tool_choice\":\"auto\",\"tools\":[],\"incomplete_details\":null,\"usage\":{\"input_tokens\":12,\"input_tokens_details\":{\"cached_tokens\":0},\"output_tokens\":5,\"output_tokens_details\":{\"reasoning_tokens\":0},\"total_tokens\":17}}"
    headers:
      content-length:
      - '643'
      content-type:
      - application/json
    status:
      code: 200
      message: Scripted
- request:
    body: '{"messages": []}'
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
      Content-Length:
      - '16'
      Content-Type:
      - application/json
      User-Agent:
      - python-requests/2.34.2
      accept-encoding:
      - gzip
      x-sample:
      - binary
    method: POST
    uri: http://127.0.0.1:8089/model/m/converse-stream
  response:
    body:
      string: !!binary |
        AAAAdgAAAFKW1freCzpldmVudC10eXBlBwAMbWVzc2FnZVN0YXJ0DTpjb250ZW50LXR5cGUHABBh
        cHBsaWNhdGlvbi9qc29uDTptZXNzYWdlLXR5cGUHAAVldmVudHsicm9sZSI6ImFzc2lzdGFudCJ9
        b6jFmQAAAJ0AAABXubv4nws6ZXZlbnQtdHlwZQcAEWNvbnRlbnRCbG9ja0RlbHRhDTpjb250ZW50
        LXR5cGUHABBhcHBsaWNhdGlvbi9qc29uDTptZXNzYWdlLXR5cGUHAAVldmVudHsiY29udGVudEJs
        b2NrSW5kZXgiOjAsImRlbHRhIjp7InRleHQiOiJTw7zDnyAqIOadsSJ9fYciaWIAAACZAAAAV0w7
        Xl8LOmV2ZW50LXR5cGUHABFjb250ZW50QmxvY2tEZWx0YQ06Y29udGVudC10eXBlBwAQYXBwbGlj
        YXRpb24vanNvbg06bWVzc2FnZS10eXBlBwAFZXZlbnR7ImNvbnRlbnRCbG9ja0luZGV4IjowLCJk
        ZWx0YSI6eyJ0ZXh0Ijoi5LqsIOKCrCJ9fSFZSMsAAAB9AAAAVuZoD9YLOmV2ZW50LXR5cGUHABBj
        b250ZW50QmxvY2tTdG9wDTpjb250ZW50LXR5cGUHABBhcHBsaWNhdGlvbi9qc29uDTptZXNzYWdl
        LXR5cGUHAAVldmVudHsiY29udGVudEJsb2NrSW5kZXgiOjB9sy5NNAAAALYAAABXD6rmigs6ZXZl
        bnQtdHlwZQcAEWNvbnRlbnRCbG9ja1N0YXJ0DTpjb250ZW50LXR5cGUHABBhcHBsaWNhdGlvbi9q
        c29uDTptZXNzYWdlLXR5cGUHAAVldmVudHsiY29udGVudEJsb2NrSW5kZXgiOjEsInN0YXJ0Ijp7
        InRvb2xVc2UiOnsidG9vbFVzZUlkIjoiY2FsbF8xIiwibmFtZSI6InBheSJ9fX37KpicAAAAqAAA
        AFfQes9pCzpldmVudC10eXBlBwARY29udGVudEJsb2NrRGVsdGENOmNvbnRlbnQtdHlwZQcAEGFw
        cGxpY2F0aW9uL2pzb24NOm1lc3NhZ2UtdHlwZQcABWV2ZW50eyJjb250ZW50QmxvY2tJbmRleCI6
        MSwiZGVsdGEiOnsidG9vbFVzZSI6eyJpbnB1dCI6IntcInRvXCI6ICJ9fX3PV0nkAAAAqAAAAFfQ
        es9pCzpldmVudC10eXBlBwARY29udGVudEJsb2NrRGVsdGENOmNvbnRlbnQtdHlwZQcAEGFwcGxp
        Y2F0aW9uL2pzb24NOm1lc3NhZ2UtdHlwZQcABWV2ZW50eyJjb250ZW50QmxvY2tJbmRleCI6MSwi
        ZGVsdGEiOnsidG9vbFVzZSI6eyJpbnB1dCI6IlwiWm/Dq1wifSJ9fX0z4dNbAAAAfQAAAFbmaA/W
        CzpldmVudC10eXBlBwAQY29udGVudEJsb2NrU3RvcA06Y29udGVudC10eXBlBwAQYXBwbGljYXRp
        b24vanNvbg06bWVzc2FnZS10eXBlBwAFZXZlbnR7ImNvbnRlbnRCbG9ja0luZGV4Ijoxfao1fHUA
        AAB6AAAAUcosRmULOmV2ZW50LXR5cGUHAAttZXNzYWdlU3RvcA06Y29udGVudC10eXBlBwAQYXBw
        bGljYXRpb24vanNvbg06bWVzc2FnZS10eXBlBwAFZXZlbnR7InN0b3BSZWFzb24iOiJ0b29sX3Vz
        ZSJ9ncspgQAAALYAAABOa8FOSgs6ZXZlbnQtdHlwZQcACG1ldGFkYXRhDTpjb250ZW50LXR5cGUH
        ABBhcHBsaWNhdGlvbi9qc29uDTptZXNzYWdlLXR5cGUHAAVldmVudHsidXNhZ2UiOnsiaW5wdXRU
        b2tlbnMiOjEyLCJvdXRwdXRUb2tlbnMiOjUsInRvdGFsVG9rZW5zIjoxN30sIm1ldHJpY3MiOnsi
        bGF0ZW5jeU1zIjoxfX3gmogM
    headers:
      content-type:
      - application/vnd.amazon.eventstream
      transfer-encoding:
      - chunked
    status:
      code: 200
      message: Scripted
- request:
    body: '{"model": "m", "stream": true, "messages": [{"role": "user", "content":
      "Pay Zo\u00eb."}]}'
    headers:
      Accept:
      - '*/*'
      Connection:
      - keep-alive
      Content-Length:
      - '90'
      Content-Type:
      - application/json
      User-Agent:
      - python-requests/2.34.2
      accept-encoding:
      - gzip
      x-sample:
      - refused
    method: POST
    uri: http://127.0.0.1:8089/v1/chat/completions
  response:
    body:
      string: '{"error": {"message": "The scripted provider refuses this request."}}'
    headers:
      content-type:
      - application/json
      transfer-encoding:
      - chunked
    status:
      code: 429
      message: Scripted
version: 1
